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
        outcome, message, error, diagnostics)
    select id, claim, started_at, statement_timestamp(), number, duration_ms, host, outcome,
        message, error, diagnostics
    from unnest(held) where outcome <> 'completed';

    insert into queued.job_state as s (id, phase, percent)
    select id, phase, percent from unnest(held)
    where state <> 'pending' and (phase is not null or percent is not null)
    on conflict (id) do update set
        phase = coalesce(excluded.phase, s.phase), percent = coalesce(excluded.percent, s.percent);

    insert into queued.outcome (id, claim, started_at, finished_at, state, duration_ms, waited_ms,
        handler_max_attempts, counts_attempt, name, host, message, result)
    select id, claim, started_at, statement_timestamp(), state, duration_ms, waited_ms,
        handler_max_attempts, not refund, name, host, message, result::json
    from unnest(held) where state <> 'pending';

    perform queued.enqueue_on_failure(id, on_failure, message) from unnest(held)
    where state = 'failed' and on_failure is not null;

    -- A failed attempt that ends its job is counted with the outcome. These will be retried.
    insert into queued.job_stats as s
    select date_trunc('minute', statement_timestamp()), name, state, -1, pg_backend_pid(),
        count(*), 0, 0
    from unnest(held) where state = 'pending' and outcome is not null and not refund group by 2, 3
    on conflict (period, name, state, bucket, writer) do update set jobs = s.jobs + excluded.jobs;

    perform queued.requeue(array_agg(r)) from unnest(held) r where state = 'pending'
    having count(*) > 0;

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
