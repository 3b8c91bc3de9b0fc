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
             order by key, l.job_id limit 1),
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
