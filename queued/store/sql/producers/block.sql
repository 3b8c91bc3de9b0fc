-- Records what new jobs wait for: their turn in a line, parents as `run_if` says, and
-- predecessors that must only end. `unblock` then finds out which of those have ended already.
create function queued.block(
    ids bigint[], line text, parents bigint[], predecessors bigint[], run_if text
) returns void language plpgsql as $$
begin
    if line is not null then
        insert into queued.serial_line (job_id, key) select unnest(ids), line;
    end if;
    if parents is not null or predecessors is not null then
        insert into queued.dependency (child_id, parent_id, must_complete)
        select child, parent, must_complete from unnest(ids) child, (
            select unnest(parents), run_if is null
            union all
            select parent, false from unnest(predecessors) parent
            where parent <> all(coalesce(parents, '{}'))
        ) awaited(parent, must_complete);
    end if;
    -- Of jobs in one line, only the first can be free. Others are looked at when their wait ends.
    perform queued.add_rechecks(
        case when run_if is not null and parents is null then ids else ids[1:1] end
        || parents || predecessors);
end $$;
