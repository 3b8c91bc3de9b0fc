-- What a workflow's timeline shows. The columns of `attempt` may exist already where a backup of an
-- earlier schema was restored over this one.
alter table queued.step add duration_ms real;  -- of its function; NULL for waits and in programs
alter table queued.attempt
    add if not exists failed_step text collate "C",  -- the step whose exception failed the attempt
    add if not exists failed_step_ms real;

-- The same jobs as `ids`. Children mostly have consecutive ids, so a report reads a few ranges.
alter table queued.step_children add id_ranges int8multirange not null;
