-- Enqueues a schedule's job now, and leaves its slots as they are. job_id is NULL if there is no
-- such schedule. Unless is_new, it is the live job that forbids another.
create function queued.run_schedule(owner text, name text, out job_id bigint, out is_new boolean)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    owner text collate "default" := run_schedule.owner;
    name text collate "default" := run_schedule.name;
    known queued.schedule;
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('run_schedule');
    select * into known from queued.schedule s where s.owner = coalesce(owner, '')
        and s.name = name and s.handler is not null and not s.is_removed for update;
    if found then
        select * into job_id, is_new from queued.enqueue_scheduled(known, statement_timestamp());
        update queued.schedule s set last_job_id = job_id, last_job_at = statement_timestamp()
        where s.owner = known.owner and s.name = name and is_new;
    end if;
end $$;
