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
