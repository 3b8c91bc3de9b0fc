-- Cancels pending jobs and asks running ones to stop. Returns the jobs that it acted on. The lock
-- makes a call wait for a migration that is under way, and then use the new queued.cancel_jobs.
create function queued.cancel_many(ids bigint[], by text default null, force boolean default false)
returns bigint[] language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('cancel_many');
    return queued.cancel_jobs(ids, "by" collate "default", force);
end $$;
