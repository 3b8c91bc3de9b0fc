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
        select d.seen into known.last_slot from queued.define_schedule(schedule_name, settings, body) d;
    elsif answer = 'replaced' or answer = 'defined' and (known.definition <> own_definition
        or known.defined_at < written_at or known.is_removed or known.handler is null)
    then
        -- If the config has not been written since, nobody removed the schedule from it: only the
        -- daemons that have this config were away, so the schedule catches up.
        select last into known.last_slot from queued.write_schedule('', schedule_name, settings, body,
            starts_now => known.is_removed and known.defined_at <> written_at);
    end if;
    seen := known.last_slot;
end $$;
