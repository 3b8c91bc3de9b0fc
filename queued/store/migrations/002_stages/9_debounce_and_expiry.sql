alter table queued.job
    add expires_at timestamptz,
    add debounce_until timestamptz,  -- when its max_delay ends
    add debounce_version bigint,  -- Drawn from job_id by each enqueue, so a newer payload's is higher.
    add debounce_key text collate "C";

alter table queued.pending add expires_at timestamptz;
create index pending_expiry on queued.pending (expires_at) where expires_at is not null;

alter table queued.job_state
    add replaced_by bigint,  -- the newer job with its debounce key, for which it was cancelled
    add is_contended boolean not null default false;  -- Enqueues of its unique key are deferred.

-- Enqueues with a debounce key or a unique key that could not lock the waiting job, or must not.
-- Adding a row never waits for a lock.
create table queued.deferred_enqueue (
    job_id bigint not null,  -- the job that was waiting
    version bigint not null,
    options jsonb not null,  -- a row of `job`, without its payload
    payload json not null,
    primary key (job_id, version)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
