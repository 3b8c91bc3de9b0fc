-- Gives the payload to the job that waits with this debounce key, or stores a new job. Returns the
-- job's id. It never waits for long, so transactions may take their keys in any order.
--
-- If the waiting job cannot be changed now, the enqueue is deferred, and `unblock`
-- passes it to this function again, `by_daemon`. The result is then NULL if it has to try once more.
create function queued.debounce(new queued.job, body text, by_daemon boolean default false)
returns bigint language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    line text := queued.debounce_line(new.name, new.owner, new.debounce_key);
    waiting record;
    newest bigint;
begin
    for try in 1 .. 3 loop
        select max(job_id) into newest from queued.serial_line l
        where key = line and (select true from queued.outcome where id = l.job_id) is null;
        -- A job that has had an attempt is replaced, so that the new payload has all its attempts.
        select j.id, j.debounce_version as version, j.debounce_until <= clock_timestamp() as is_late
        into waiting from queued.serial_line l, lateral (
            select * from queued.job where id = l.job_id offset 0) j
        where key = line and (select true from queued.pending where id = j.id)
            and (select started_at from queued.job_state where id = j.id) is null
        order by j.debounce_version desc limit 1;
        exit when found;
        new.id := nextval('queued.job_id');
        exit when queued.may_follow(new.name, line || coalesce(newest, 0), new.id, not by_daemon);
    end loop;

    if waiting.id is null then
        new.run_at := least(new.run_at, new.debounce_until);
        perform queued.insert_jobs(new, array[body]);
        perform queued.keep_newest(line);
        return new.id;
    end if;
    if by_daemon then
        return case when waiting.version >= new.debounce_version then waiting.id
            when queued.update_waiting(waiting.id, new, body) then waiting.id end;
    end if;
    -- After max_delay, producers leave a job that could start unlocked, or it might never do so.
    if waiting.is_late is not true or not exists (select from queued.daemon where id is not null)
        or exists (select from queued.serial_line l where key = line and has_turn
            and job_id <> waiting.id and (select true from queued.outcome where id = l.job_id) is null)
    then
        if queued.update_waiting(waiting.id, new, body) then
            perform queued.wake(new.name);
            return waiting.id;
        end if;
    end if;
    perform queued.defer_enqueue(waiting.id, new.debounce_version, new, body);
    perform queued.wake(new.name);
    return waiting.id;
end $$;
