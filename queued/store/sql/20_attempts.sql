-- Stores how attempts have ended: completions by the quick way, and anything else by the general one.

-- A task's result may be followed by a record separator and a note, which has what its JSON cannot
-- carry, such as a time's zone. These two take them apart.
create function queued.result_json(given text) returns json language sql immutable
    return split_part(given, chr(30), 1)::json;

create function queued.result_note(given text) returns text language sql immutable
    return nullif(split_part(given, chr(30), 2), '');

-- Stores completions that have no message, the common case, and releases the jobs that waited for
-- them. The arrays run side by side, and `tokens` has the distinct `claims`. It gives way quickly to
-- a lock. After that, or if `all_stored` is false, the daemon calls record_attempts for each job.
create function queued.complete(
    job_ids bigint[], claims bigint[], tokens bigint[], durations_ns bigint[], results text[],
    out all_stored boolean, out unblocked integer, out released integer, out cancelled json
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = off set enable_mergejoin = off
set lock_timeout = '200ms' as $$
declare
    stored integer;
begin
    insert into queued.outcome (id, claim, started_at, finished_at, state, duration_ms, waited_ms,
        handler_max_attempts, counts_attempt, name, host, result, result_note)
    select id, token, started_at, statement_timestamp(), 'completed', ns / 1e6::float8,
        mean_wait_ms, max_attempts, true, name, host, queued.result_json(result),
        queued.result_note(result)
    from (
        select unnest(job_ids) as id, unnest(claims) as token, unnest(durations_ns) as ns,
            unnest(results) as result
    ) done join (
        select unnest(ids) as id, token, started_at, mean_wait_ms, max_attempts, name, host
        from (select * from queued.claimed where token = any(tokens)
              order by token, name for update) locked
    ) held using (id, token);
    get diagnostics stored = row_count;
    all_stored := stored = cardinality(job_ids);
    if (select true from queued.recheck where kind = 'awaited' and tries = 0 order by job_id limit 1)
    then
        select * into unblocked, released, cancelled from queued.unblock(1000);
    end if;
end $$;

-- How a claim of a job ends. The daemon gives the first part, and held_attempts adds the rest.
create type queued.attempt_result as (
    id bigint, claim bigint, state queued.state, outcome text, refund boolean, isolate boolean,
    delay_s float8, duration_ms real, message text, result text, error text, diagnostics text,
    phase text, percent float8, unasked_message text, unasked_error text, waits_for text,
    pause boolean, failed_step text, failed_step_ms real,

    number integer, handler_max_attempts integer, name text collate "C", host text,
    started_at timestamptz, waited_ms real, on_failure text, shared_limit text collate "C"
);

-- Locks the jobs and their claims, and returns the results that can be stored now, with any
-- cancellation applied. A transaction that cancels a job locks its row of `job`, so a job cannot
-- become pending again behind that transaction's back.
create function queued.held_attempts(given queued.attempt_result[])
returns setof queued.attempt_result language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    unlocked bigint[] := array(
        select id from queued.job where id = any(array(select id from unnest(given)))
        for no key update skip locked);
    tokens bigint[] := array(select distinct claim from unnest(given));
begin
    perform from queued.claimed where token = any(tokens) order by token, name for update;
    return query
    select id, claim,
        case when is_cancelled then 'cancelled' when is_unasked then 'failed' else g.state end,
        outcome, refund, isolate, delay_s, duration_ms,
        case when is_cancelled then 'The job was cancelled.'
            when is_unasked then unasked_message else g.message end,
        result, case when is_unasked then unasked_error else error end,
        case when is_unasked then unasked_error else diagnostics end,
        phase, percent, unasked_message, unasked_error, g.waits_for, g.pause,
        g.failed_step, g.failed_step_ms,
        coalesce(attempts, 0) + 1, c.max_attempts, c.name, c.host, c.started_at, c.mean_wait_ms,
        c.on_failure, c.shared_limit
    from unnest(given) g
    cross join lateral (
        select name, host, started_at, mean_wait_ms, max_attempts, on_failure, shared_limit
        from queued.claimed
        where token = g.claim and name = (select name from queued.job j where j.id = g.id)
        offset 0) c
    left join lateral (
        select attempts, cancel_requested_at from queued.job_state s where s.id = g.id offset 0
    ) s on true
    cross join lateral (
        select g.state = 'pending' and cancel_requested_at is not null as is_cancelled,
            g.state = 'cancelled' and cancel_requested_at is null as is_unasked) requested
    -- `is true` keeps each of these a hashed subplan, whatever the statistics say.
    where (id in (select unnest(unlocked))) is true and (
        (id, claim) in (select unnest(ids), token from queued.claimed where token = any(tokens))
    ) is true;
end $$;

-- Makes claimed jobs pending again. One with a delay takes its place in line by the time at which
-- it is due. The others go back to the front.
--
-- A suspended job is due at the end of its sleep or timeout, or else never, until `unblock` wakes it.
-- It keeps its progress, and its attempts count anew.
create function queued.requeue(results queued.attempt_result[]) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    insert into queued.job_state as s (id, run_at, started_at, attempts, max_attempts, isolated,
        message, result, waits_for, phase, percent)
    select id, case when waits_for is null then statement_timestamp() + make_interval(secs => delay_s)
            else coalesce(wake_at, statement_timestamp()) end,
        started_at, case when waits_for is null then number - refund::integer else 0 end,
        greatest(case when waits_for is null then number end, coalesce(
            (select max_attempts from queued.job j where j.id = r.id), handler_max_attempts)),
        isolate, message, result::json, waits_for, case when waits_for is not null then phase end,
        case when waits_for is not null then percent end
    from unnest(results) r, lateral (
        select (select wake_at from queued.step where job_id = r.id and name = waits_for)) s(wake_at)
    where outcome is not null
    on conflict (id) do update set
        run_at = coalesce(excluded.run_at, s.run_at), started_at = excluded.started_at,
        attempts = excluded.attempts, max_attempts = excluded.max_attempts,
        isolated = s.isolated or excluded.isolated, message = excluded.message,
        result = excluded.result, waits_for = excluded.waits_for, phase = excluded.phase,
        percent = excluded.percent;

    perform queued.remove_claimed(
        array_agg(id order by id), array_agg(distinct claim), outcome is not null)
    from unnest(results) group by outcome is not null;

    insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, has_state, name,
        tenant, is_checked, expires_at, owner)
    select j.id, due_at, queued.wait_state_at(due_at), -j.priority,
        queued.bytes_to_claim(j.payload_bytes, j.after),
        j.max_attempts is distinct from 1 and s.isolated is not true,
        s.id is not null or j.expires_at is not null or has_steps, queued.line_of(j.name, j.queue),
        coalesce(j.tenant, ''), true, case when not has_steps then j.expires_at end, coalesce(j.owner, '')
    from unnest(results) r
    cross join lateral (
        select (select true from queued.step where job_id = r.id limit 1) is not null offset 0
    ) begun(has_steps)
    cross join lateral (select * from queued.job where id = r.id offset 0) j
    left join lateral (select * from queued.job_state where id = r.id offset 0) s on true
    -- A job that other jobs may have blocked could not start when it was enqueued. Its wait goes on
    -- from the time at which the jobs of its claim became due.
    cross join greatest(j.created_at, coalesce(s.run_at, j.run_at), case
        when num_nonnulls(j.after, j.serial_key, j.unique_key, j.debounce_key, j.schedule_key) > 0
        then r.started_at - r.waited_ms * interval '1 ms' end,
        (select 'infinity'::timestamptz from queued.step
         where job_id = r.id and name = r.waits_for and wake_at is null)) due_at;
    -- A newer job with the same debounce key may have to replace one of these, and a signal or the last
    -- child may have come while one was running.
    perform queued.add_rechecks('pending', array(
        select id from unnest(results) r
        where (select kind <> 'sleep' from queued.step where job_id = r.id and name = r.waits_for)
        union
        select job_id from queued.job_key
        where job_id = any(array(select id from unnest(results))) and is_debounce));
    perform queued.wake('');
end $$;

-- Keeps the last 20 of a job's attempts that ended in a wait, with their output, and counts the rest.
-- Waits use no attempts, so nothing else bounds their number.
create function queued.trim_waits(job bigint) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    claims bigint[] := array(
        select claim from queued.attempt where job_id = job and outcome = 'waiting'
        order by claim desc offset 20);
begin
    if cardinality(claims) > 0 then
        delete from queued.attempt where job_id = job and claim = any(claims);
        delete from queued.job_output where job_id = job and claim = any(claims);
        update queued.job_state set omitted_waits = omitted_waits + cardinality(claims)
        where id = job;
    end if;
end $$;

-- Pauses the shared limit, or else the handler, of each wait that asks for it. The order keeps two
-- daemons from a deadlock.
create function queued.pause_for_waits(results queued.attempt_result[]) returns void
language plpgsql as $$
begin
    perform queued.pause_until(kind, name, '', statement_timestamp() + make_interval(secs => delay_s))
    from (
        select case when shared_limit is null then 'handler' else 'limit' end as kind,
            coalesce(shared_limit, name) as name, max(delay_s) as delay_s
        from unnest(results) where pause group by 1, 2 order by 1, 2) asked;
end $$;

-- Stores ends of any kind. A result with no outcome is of a job that never started. Answers for
-- each job with the state that it took, 'busy' (another transaction holds it; ask again), 'stored'
-- (by an earlier call whose reply was lost) or 'refused' (the claim is over).
create function queued.record_attempts(results json) returns table (job_id bigint, answer text)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '2s' as $$
declare
    given queued.attempt_result[] := array(
        select r from json_populate_recordset(null::queued.attempt_result, results) r);
    held queued.attempt_result[] := array(select r from queued.held_attempts(given) r);
begin
    insert into queued.attempt (job_id, claim, started_at, finished_at, number, duration_ms, host,
        outcome, message, error, diagnostics, failed_step, failed_step_ms)
    select id, claim, started_at, statement_timestamp(), number, duration_ms, host, outcome,
        message, error, diagnostics, failed_step, failed_step_ms
    from unnest(held) where outcome <> 'completed';
    perform queued.trim_waits(id) from unnest(held) where outcome = 'waiting';

    insert into queued.job_state as s (id, phase, percent)
    select id, phase, percent from unnest(held)
    where state <> 'pending' and (phase is not null or percent is not null)
    on conflict (id) do update set
        phase = coalesce(excluded.phase, s.phase), percent = coalesce(excluded.percent, s.percent);

    insert into queued.outcome (id, claim, started_at, finished_at, state, duration_ms, waited_ms,
        handler_max_attempts, counts_attempt, name, host, message, result, result_note)
    select id, claim, started_at, statement_timestamp(), state, duration_ms, waited_ms,
        handler_max_attempts, not refund, name, host, message, queued.result_json(result),
        queued.result_note(result)
    from unnest(held) where state <> 'pending';

    perform queued.enqueue_on_failure(id, on_failure, message) from unnest(held)
    where state = 'failed' and on_failure is not null;
    perform queued.enqueue_on_cancel(array_agg(id)) from unnest(held) where state = 'cancelled'
    having count(*) > 0;

    -- A failed attempt that ends its job is counted with the outcome. These will be retried.
    insert into queued.job_stats as s
    select date_trunc('minute', statement_timestamp()), name, state, -1, pg_backend_pid(),
        count(*), 0, 0
    from unnest(held) where state = 'pending' and outcome is not null and not refund group by 2, 3
    on conflict (period, name, state, bucket, writer) do update set jobs = s.jobs + excluded.jobs;

    perform queued.requeue(array_agg(r)) from unnest(held) r where state = 'pending'
    having count(*) > 0;

    perform queued.pause_for_waits(held) where exists (select from unnest(held) where pause);

    return query select id, state::text from unnest(held);
    return query
    select id, case
        when (id, claim) in (select unnest(ids), token from queued.claimed
                             where token = any(array(select distinct claim from unnest(given))))
            then 'busy'
        when (select o.claim = g.claim and o.state = 'completed' and g.state = 'completed'
              from queued.outcome o where o.id = g.id)
          or (select a.outcome = g.outcome from queued.attempt a
              where a.job_id = g.id and a.claim = g.claim) then 'stored'
        else 'refused' end
    from unnest(given) g where id not in (select id from unnest(held));
end $$;
