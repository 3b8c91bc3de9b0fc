create function queued.refuse_config_name(schedule_name text) returns void language plpgsql as $$
begin
    if exists (select from queued.schedule
        where owner = '' and name = schedule_name and definition is not null and not is_removed)
    then
        perform queued.refuse('name', format(
            'name: "%s" belongs to a schedule in the config, which can be changed only there.',
            schedule_name));
    end if;
end $$;
