-- Creates or replaces a schedule, and returns it as list_schedules does.
create function queued.put_schedule(owner text, name text, settings json, payload text)
returns text language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('put_schedule');
    perform queued.store_schedule(owner collate "default", name, settings, payload);
    return queued.list_schedules(coalesce(owner, ''), name);
end $$;
