alter table queued.job
    add expires_at timestamptz,
    add debounce_until timestamptz,  -- when its max_delay ends
    add debounce_version bigint,  -- Drawn from job_id by each enqueue, so a newer payload's is higher.
    add debounce_key text collate "C";

alter table queued.pending add expires_at timestamptz;
create index pending_expiry on queued.pending (expires_at) where expires_at is not null;

-- Enqueues that could not change the waiting job at once. Adding a row never waits for a lock.
create table queued.debounce_request (
    job_id bigint not null,  -- the job that was waiting
    version bigint not null,
    options jsonb not null,  -- a row of `job`, without its payload
    payload json not null,
    primary key (job_id, version)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
