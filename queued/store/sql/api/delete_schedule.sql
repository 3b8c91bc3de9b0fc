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
        return true;
    elsif owner is null then
        perform queued.refuse_config_name(name);
    end if;
    return false;
end $$;
