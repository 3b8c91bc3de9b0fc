-- The API for schedules.

-- Schedules as JSON, by owner and name. A NULL filter matches all; the owner '' matches those
-- without one. It is planned for each call, since the filters decide which index serves it.
create function queued.list_schedules(
    owner text default null, name text default null, in_config boolean default null,
    after_owner text default '', after_name text default '', max_rows integer default 1000
) returns setof text language plpgsql security definer set search_path = pg_catalog, pg_temp
set plan_cache_mode = force_custom_plan set jit = off set timezone = 'UTC' as $$
#variable_conflict use_variable
declare
    owner text collate "default" := list_schedules.owner;
    name text collate "default" := list_schedules.name;
    after_owner text collate "default" := list_schedules.after_owner;
    after_name text collate "default" := list_schedules.after_name;
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('list_schedules');
    return query select to_json(described)::text from (
        select s.name, nullif(s.owner, '') as owner, s.handler, s.cron, s.every_s, s.timezone,
            s.payload, s.priority, s.overlap, coalesce(s.tenant, nullif(s.owner, '')) as tenant,
            s.definition is not null as in_config, s.next_slot, s.last_job_id, s.last_job_at,
            (select j.state from queued.jobs j where j.id = s.last_job_id) as last_job_state,
            s.skipped, s.last_skipped_at, s.problem
        from queued.schedule s
        where (owner is null or s.owner = owner) and (name is null or s.name = name)
            and (in_config is not true or s.definition is not null)
            and (in_config is not false or s.definition is null)
            and not s.is_removed and (s.owner, s.name) > (after_owner, after_name)
        order by s.owner, s.name limit max_rows) described;
end $$;

-- Creates or replaces a schedule, and returns it as list_schedules does.
create function queued.put_schedule(owner text, name text, settings json, payload text)
returns text language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('put_schedule');
    perform queued.store_schedule(owner collate "default", name, settings, payload);
    return queued.list_schedules(coalesce(owner, ''), name);
end $$;

-- Deletes a schedule, and returns whether there was one. Its jobs stay.
create function queued.delete_schedule(owner text, name text)
returns boolean language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
    owner text collate "default" := delete_schedule.owner;
    name text collate "default" := delete_schedule.name;
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('delete_schedule');
    delete from queued.schedule s where s.owner = coalesce(owner, '') and s.name = name
        and (s.definition is null or s.is_removed);
    if found then
        delete from queued.pause p
        where p.kind = 'schedule' and p.name = name and p.owner = coalesce(owner, '');
        return true;
    elsif owner is null then
        perform queued.refuse_config_name(name);
    end if;
    return false;
end $$;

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
