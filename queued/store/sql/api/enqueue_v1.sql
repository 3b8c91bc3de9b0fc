-- Schema 1's queued.enqueue, which an upgrade renames. Statements that were under way then, and
-- users' views and functions that depend on it, still call it.
create function queued.enqueue_v1(
    name text, payload anycompatible default '{}'::text, max_attempts integer default null,
    run_at timestamptz default null, delay interval default null, priority integer default 0,
    owner text default null, unique_key text default null, serial_key text default null,
    after bigint[] default null
) returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    return queued.enqueue(name, payload, max_attempts, run_at, delay, priority, owner, unique_key,
                          serial_key, after);
end $$;
