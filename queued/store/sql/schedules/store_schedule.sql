-- Creates or replaces a schedule at run time. The client has checked the settings. This checks
-- again what could harm others; a daemon reports times that it cannot read.
create function queued.store_schedule(
    schedule_owner text, schedule_name text, settings json, body text
) returns void language plpgsql as $$
declare
    new queued.schedule := json_populate_record(null::queued.schedule, settings);
    known queued.schedule;
    is_new boolean;
begin
    perform queued.check_text('owner', schedule_owner, 200),
        queued.check_text('tenant', new.tenant, 200), queued.check_text('cron', new.cron, 1000),
        queued.check_text('timezone', new.timezone, 200);
    perform queued.refuse(field, field || ' must be 1 to 200 printable characters.')
    from (values ('name', schedule_name), ('handler', new.handler)) given(field, value)
    where value is null or value !~ E'^[^\x01-\x1f]{1,200}$';
    if new.priority not between -1000000000 and 1000000000 then
        perform queued.refuse('priority', 'priority must be from -1000000000 to 1000000000.');
    elsif new.definition is not null or new.next_slot is null
        or new.next_slot not between '1970-01-01 00:00Z' and '9000-01-01 00:00Z'
    then
        perform queued.refuse('settings', 'settings must have a next_slot and no definition.');
    end if;
    schedule_owner := coalesce(schedule_owner, '');
    loop  -- It repeats if the row is deleted between the two statements.
        insert into queued.schedule (owner, name, defined_at, last_slot)
        values (schedule_owner, schedule_name, statement_timestamp(), statement_timestamp())
        on conflict do nothing;
        is_new := found;
        select * into known from queued.schedule
        where owner = schedule_owner and name = schedule_name for update;
        exit when found;
    end loop;
    if is_new or known.definition is not null then
        perform queued.refuse_config_name(schedule_name);
    end if;
    select upcoming into known.next_slot
    from queued.write_schedule(schedule_owner, schedule_name, settings, body, known.is_removed);
    -- Daemons look at their deadlines every two seconds, so a later slot needs no notification.
    if known.next_slot < clock_timestamp() + interval '5 seconds' then
        perform queued.wake('');
    end if;
end $$;
