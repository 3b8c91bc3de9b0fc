-- Changes the time and the priority of a pending job.

-- Why this locked, pending job cannot be made due at `due`, or NULL if it can. A sleep is part of a
-- workflow's rules, so the job's owner may not move it. It relies on the settings of its caller.
create function queued.why_not_due(job bigint, due timestamptz, is_for_owner boolean) returns text
language plpgsql as $$
declare
    awaited queued.step;
begin
    select * into awaited from queued.step
    where job_id = job and name = (select waits_for from queued.job_state where id = job);
    return case
        when awaited.kind = 'signal' then format('Job %s waits for a signal, so only its priority '
            'can change. Send the signal, or cancel the job.', job)
        when awaited.kind = 'children' then format('Job %s waits for its children, so only its '
            'priority can change. Reschedule them instead.', job)
        when found and is_for_owner
            then format('Job %s is in a sleep, which only an operator can move.', job)
        when (select expires_at <= due from queued.pending where id = job)
            then format('Job %s expires before that time, so it would never start.', job) end;
end $$;

-- Makes a locked, pending job due at `due`, and ends its sleep then. The row of `job` keeps the time
-- of the enqueue, by which a handler knows its schedule's slot.
create function queued.move_due(job bigint, due timestamptz) returns void language plpgsql as $$
declare
    sleep text collate "C";
begin
    insert into queued.job_state (id, run_at) values (job, due)
    on conflict (id) do update set run_at = due returning waits_for into sleep;
    update queued.step set wake_at = due where job_id = job and name = sleep;
    update queued.pending set
        due_at = queued.place_in_line(due_at, due),
        wait_state = case wait_state when 'blocked' then wait_state else queued.wait_state_at(due) end
    where id = job;
end $$;

-- Reschedules the latest job of `target`, and returns that job, or NULL if there is none. Where it
-- cannot, `problem` says why, and nothing has changed.
create function queued.reschedule_job(
    target bigint, run_at timestamptz, delay interval, new_priority integer, only_owner text,
    out latest bigint, out problem text
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    wanted queued.job;
    due timestamptz;
begin
    if num_nonnulls(run_at, delay, new_priority) = 0 then
        perform queued.refuse('delay', 'Give delay, run_at or priority.');
    elsif run_at is not null and delay is not null then
        perform queued.refuse('delay', 'Give run_at or delay, not both.');
    end if;
    wanted.run_at := coalesce(run_at, statement_timestamp() + delay);
    wanted.priority := new_priority;
    perform queued.check_options(wanted, 1, null, null), queued.require_recent_snapshot();
    select id into latest from queued.job
    where id = queued.latest(target) and (only_owner is null or owner = only_owner)
    for no key update;
    if not found then
        return;
    end if;
    -- This does not wait for an open transaction that has only enqueued the job's unique key.
    perform from queued.pending where id = latest for no key update;
    if not found then
        problem := format('Job %s is %s; only a pending job can be rescheduled.',
            latest, queued.state_of(latest));
    elsif wanted.run_at is not null then
        due := greatest(wanted.run_at, statement_timestamp());
        problem := queued.why_not_due(latest, due, only_owner is not null);
    end if;
    if problem is not null then
        return;
    elsif due is not null then
        perform queued.move_due(latest, due);
    end if;
    if new_priority is not null then  -- Later attempts and retries take it from `job`.
        update queued.job set priority = new_priority where id = latest;
        update queued.pending set rank = -new_priority where id = latest;
    end if;
    perform queued.wake('');
end $$;
