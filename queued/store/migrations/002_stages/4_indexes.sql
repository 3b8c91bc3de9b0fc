alter table queued.outcome add constraint outcome_pkey primary key (id);
alter table queued.job_state add constraint job_state_pkey primary key (id);
-- Every job pays for the primary key, so this index leaves out the completed ones.
create index outcome_unhappy on queued.outcome (state, id) where state <> 'completed';

-- The finished jobs stay where they are, so that no payload is copied.
alter table queued.history rename to job;
alter index queued.history_pkey rename to job_pkey;
drop index queued.history_name;
alter index queued.history_owner rename to job_owner;
alter table queued.job
    drop started_at, drop finished_at, drop cancel_requested_at, drop claim, drop retried_as,
    drop percent, drop state, drop left_state, drop attempts, drop max_attempts, drop duration_ms,
    drop host, drop cancel_requested_by, drop phase, drop message, drop result,
    add payload_bytes integer,
    -- A schedule that forbids overlap puts its jobs, and their retries, in the line of this key.
    add schedule_key text collate "C",
    add tenant text collate "C";
alter table queued.job rename own_max_attempts to max_attempts;  -- NULL means the handler's

create sequence queued.job_id owned by queued.job.id;
select setval('queued.job_id', last_value, is_called) from queued.live_id_seq;
alter table queued.job alter id set default nextval('queued.job_id');
-- The condition is always true. It keeps a lookup by id alone from reading this whole index, which
-- PostgreSQL finds as cheap as the primary key while its statistics call the table empty.
create index job_name on queued.job (name, id) where name is not null;
create index job_after on queued.job using gin (after) with (fastupdate = off)
    where after is not null;
