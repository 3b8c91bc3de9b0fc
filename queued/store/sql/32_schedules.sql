-- Stores schedules, and enqueues their jobs.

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

-- Frees the name of an ownerless schedule, which the caller has locked, by adding " (run time)".
create function queued.rename_schedule(old_name text) returns void language plpgsql as $$
declare
    new_name text := left(old_name, 180) || ' (run time)';
    number integer := 1;
begin
    while exists (select from queued.schedule where owner = '' and name = new_name) loop
        number := number + 1;
        new_name := format('%s (run time %s)', left(old_name, 180), number);
    end loop;
    update queued.schedule set name = new_name where owner = '' and name = old_name;
    perform queued.pause_until(kind, new_name, owner, ends_at) from queued.pause
    where (kind, name, owner) = ('schedule', old_name, '');
end $$;

-- Stores a schedule's settings in its row, which the caller has locked. With `starts_now`, or with
-- new times, it will not fire for the past.
create function queued.write_schedule(
    schedule_owner text, schedule_name text, settings json, body text, starts_now boolean,
    out last timestamptz, out upcoming timestamptz
) language plpgsql as $$
declare
    new queued.schedule := json_populate_record(null::queued.schedule, settings);
begin
    update queued.schedule s set handler = new.handler, cron = new.cron, every_s = new.every_s,
        timezone = new.timezone, payload = body::json, payload_bytes = queued.payload_bytes(body),
        priority = new.priority, overlap = new.overlap, tenant = new.tenant,
        definition = new.definition, defined_at = coalesce(new.defined_at, statement_timestamp()),
        is_removed = false, problem = null,
        (last_slot, next_slot) = (
            select case when is_reset then greatest(s.last_slot, statement_timestamp())
                    else s.last_slot end,
                case when is_reset then new.next_slot else least(s.next_slot, new.next_slot) end
            from (select starts_now or (s.cron, s.every_s, s.timezone)
                is distinct from (new.cron, new.every_s, new.timezone)) times(is_reset))
    where owner = schedule_owner and name = schedule_name returning last_slot, next_slot into last, upcoming;
end $$;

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

-- Stores a config's schedule, and returns its last slot. Of two definitions, the one from the newer
-- config rules for as long as a daemon has it; of two of one age, the one that came first.
-- A schedule that was made at run time gives up the name. If it does other work, it is kept.
create function queued.define_schedule(
    schedule_name text, settings json, body text, out answer text, out seen timestamptz
) language plpgsql set lock_timeout = '1s' as $$
declare
    known queued.schedule;
    own_definition text := settings ->> 'definition';
    written_at timestamptz := settings ->> 'defined_at';
begin
    insert into queued.schedule (name, definition, defined_at, last_slot)
    values (schedule_name, own_definition, written_at, statement_timestamp())
    on conflict do nothing;
    select * into known from queued.schedule
    where owner = '' and name = schedule_name for update skip locked;
    answer := case
        when not found then 'locked'
        when known.definition is null then 'replaced'
        when known.definition <> own_definition and known.defined_at >= written_at and exists (
            select from queued.daemon d
            where d.condemned is null and d.schedules ->> schedule_name = known.definition)
            then 'superseded'
        else 'defined' end;
    if answer = 'replaced' and (known.handler, known.tenant)
        is distinct from (settings ->> 'handler', settings ->> 'tenant')
    then
        perform queued.rename_schedule(schedule_name);
        insert into queued.schedule (name, definition, defined_at, last_slot)
        values (schedule_name, own_definition, written_at, statement_timestamp());
    end if;
    if answer = 'replaced' or answer = 'defined' and (known.definition <> own_definition
        or known.defined_at < written_at or known.is_removed or known.handler is null)
    then
        -- If the config has not been written since, nobody removed the schedule from it: only the
        -- daemons that have this config were away, so the schedule catches up.
        select last into known.last_slot from queued.write_schedule('', schedule_name, settings, body,
            starts_now => known.is_removed and known.defined_at <> written_at);
    end if;
    seen := known.last_slot;
end $$;

-- Marks the config schedules that neither the asker nor any other daemon has. Returns whether some
-- that the asker lacks are left, so that it has to ask again.
create function queued.mark_removed_schedules(asker bigint, own_names text[]) returns boolean
language plpgsql as $$
begin
    update queued.schedule set is_removed = true, next_slot = null where owner = '' and name in (
        select name from queued.schedule s
        where definition is not null and not is_removed and name <> all(own_names) and not exists (
            select from queued.daemon d
            where d.id <> asker and d.condemned is null and d.schedules ? s.name)
        for update skip locked);
    return exists (select from queued.schedule
        where definition is not null and not is_removed and name <> all(own_names));
end $$;

-- The schedules made at run time that have been due for longest. It passes over those that another
-- daemon is firing.
create function queued.due_schedules(batch_size integer) returns table (
    owner text, name text, handler text, cron text, every_s float8, timezone text,
    last_slot timestamptz
) language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off as $$
begin
    return query select s.owner, s.name, s.handler, s.cron, s.every_s, s.timezone, s.last_slot
    from queued.schedule s where s.definition is null and s.next_slot <= statement_timestamp()
    order by s.next_slot limit batch_size for update skip locked;
end $$;

-- Enqueues a job of a schedule whose row the caller has locked. If that would be a forbidden
-- overlap, it returns the live job instead. A parameter of the table's own type would keep
-- `pg_restore --clean` of an older backup from dropping the table.
create function queued.enqueue_scheduled(
    schedule record, due timestamptz, out job_id bigint, out is_new boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    new queued.job;
    -- No serial key looks like this, and neither does the line of another owner's schedule.
    line text := schedule.name || chr(30) || schedule.handler || chr(30) || schedule.owner;
begin
    if not schedule.overlap then
        new.schedule_key := line;
        job_id := coalesce(
            (select l.job_id from queued.serial_line l where key = line
                and (select true from queued.outcome where id = l.job_id) is null
             order by key, place, l.job_id limit 1),
            (select id from queued.job j where id = schedule.last_job_id
                and name || '' = schedule.handler
                and (select true from queued.outcome where id = j.id) is null));
    end if;
    is_new := job_id is null;
    if is_new then
        new.name := schedule.handler;
        new.run_at := due;
        new.priority := schedule.priority;
        new.owner := nullif(schedule.owner, '');
        new.tenant := coalesce(schedule.tenant, new.owner);
        new.has_own_keys := nullif(new.owner is not null, false);
        job_id := (queued.insert_jobs(new, array[schedule.payload::text]))[1];
    end if;
end $$;

-- Enqueues the slots of schedules. `due` is a schedule's latest slot, and `missed` counts those
-- between it and `seen`, the last_slot from which the daemon worked them out. No row is returned
-- for a schedule that is locked, has changed since, or does not fit in this batch.
create function queued.fire(slots json)
returns table (place bigint, answer text, job_id bigint) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    slot record;
    known queued.schedule;
    is_new boolean;
    skips integer;
    bytes bigint := 0;
begin
    for slot in
        select * from rows from (json_to_recordset(slots) as (
            owner text, name text, seen timestamptz, due timestamptz, next timestamptz,
            missed integer)) with ordinality
    loop
        exit when bytes > 4 * 1024 * 1024;
        select * into known from queued.schedule
        where owner = slot.owner and name = slot.name for update skip locked;
        continue when not found or known.last_slot <> slot.seen
            or slot.due > greatest(known.last_slot, statement_timestamp());
        place := slot.ordinality;
        answer := 'done';
        job_id := null;
        if slot.due > known.last_slot and exists (
            select from queued.pause p where (p.kind, p.name, p.owner)
                = ('schedule', known.name, known.owner) and p.ends_at > slot.due)
        then
            answer := 'paused';
        elsif slot.due > known.last_slot then
            select * into job_id, is_new from queued.enqueue_scheduled(known, slot.due);
            answer := case when is_new then 'fired' else 'overlap' end;
            bytes := bytes + known.payload_bytes;
        end if;
        skips := slot.missed + (answer in ('overlap', 'paused'))::integer;
        update queued.schedule set last_slot = greatest(last_slot, slot.due),
            next_slot = slot.next, problem = null, skipped = skipped + skips,
            last_skipped_at = case when skips > 0 then statement_timestamp() else last_skipped_at end,
            last_job_id = case when answer = 'fired' then job_id else last_job_id end,
            last_job_at = case when answer = 'fired' then slot.due else last_job_at end
        where owner = slot.owner and name = slot.name;
        return next;
    end loop;
end $$;
