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
        if slot.due > known.last_slot then
            select * into job_id, is_new from queued.enqueue_scheduled(known, slot.due);
            answer := case when is_new then 'fired' else 'overlap' end;
            bytes := bytes + known.payload_bytes;
        end if;
        skips := slot.missed + (answer = 'overlap')::integer;
        update queued.schedule set last_slot = greatest(last_slot, slot.due),
            next_slot = slot.next, problem = null, skipped = skipped + skips,
            last_skipped_at = case when skips > 0 then statement_timestamp() else last_skipped_at end,
            last_job_id = case when answer = 'fired' then job_id else last_job_id end,
            last_job_at = case when answer = 'fired' then slot.due else last_job_at end
        where owner = slot.owner and name = slot.name;
        return next;
    end loop;
end $$;
