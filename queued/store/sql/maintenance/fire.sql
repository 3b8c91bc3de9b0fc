-- Enqueues a schedule's slot unless some daemon has. `due` is its latest slot that is not in the
-- future, and a definition is 'times|the rest'. Of two definitions, the one from the newer config
-- rules for as long as a daemon has it; of two of one age, the one that came first.
create function queued.fire(
    schedule_name text, own_definition text, written_at timestamptz, due timestamptz,
    handler text, payload text, priority integer, overlap boolean,
    out answer text, out job_id bigint, out previous_slot timestamptz
) language plpgsql as $$
declare
    known queued.schedule;
    new queued.job;
    line text := schedule_name || chr(30) || handler || chr(30);  -- No serial key looks like it.
begin
    insert into queued.schedule (name, definition, defined_at, last_slot)
    values (schedule_name, own_definition, written_at, statement_timestamp())
    on conflict do nothing;
    select * into known from queued.schedule where name = schedule_name for update;
    previous_slot := known.last_slot;
    answer := 'done';
    if known.definition <> own_definition then
        if known.defined_at >= written_at and exists (
            select from queued.daemon d
            where d.condemned is null and d.schedules ->> schedule_name = known.definition)
        then
            answer := 'superseded';
            return;
        end if;
        -- Like a new schedule, one with new times does not fire for the past.
        update queued.schedule set definition = own_definition, defined_at = written_at,
            last_slot = case when split_part(definition, '|', 1) = split_part(own_definition, '|', 1)
                then last_slot else greatest(last_slot, statement_timestamp()) end
        where name = schedule_name returning * into known;
    elsif known.defined_at < written_at then
        update queued.schedule set defined_at = written_at where name = schedule_name;
    end if;
    if due > known.last_slot and due <= statement_timestamp() then
        job_id := coalesce(
            (select min(l.job_id) from queued.serial_line l where key = line
                and not exists (select from queued.outcome where id = l.job_id)),
            (select id from queued.jobs
             where id = known.last_job_id and name = handler and finished_at is null));
        answer := case when overlap or job_id is null then 'fired' else 'overlap' end;
        if answer = 'fired' then
            new.name := handler;
            new.run_at := due;
            new.priority := priority;
            new.schedule_key := case when not overlap then line end;
            job_id := (queued.insert_jobs(new, array[payload]))[1];
        end if;
        update queued.schedule set last_slot = due, last_job_id = job_id where name = schedule_name;
    elsif due > known.last_slot then
        answer := 'early';
    end if;
end $$;
