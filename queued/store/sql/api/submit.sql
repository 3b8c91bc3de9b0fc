-- Stores jobs and returns their ids in order. The lock makes a call wait for a migration that is
-- under way, and then use the new queued.store_jobs.
--
-- PL/pgSQL gives the collation of a call's arguments to all text variables, and so to each function
-- that they are passed to. One COLLATE in a call keeps the caller's collation out of all of them.
create function queued.submit(
    name text, payloads text[], max_attempts integer default null, run_at timestamptz default null,
    delay interval default null, priority integer default 0, owner text default null,
    unique_key text default null, serial_key text default null, after bigint[] default null,
    confined boolean default false, caller bigint default null, meta jsonb default null,
    tenant text default null, debounce_key text default null, max_delay interval default null,
    expires interval default null, expires_at timestamptz default null,
    group_key text default null, run_if text default null
) returns bigint[] language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('submit');
    return queued.store_jobs(name collate "default", payloads, max_attempts, run_at, delay, priority,
        owner, unique_key, serial_key, after, confined, caller, meta, tenant, debounce_key,
        max_delay, expires, expires_at, group_key, run_if);
end $$;
