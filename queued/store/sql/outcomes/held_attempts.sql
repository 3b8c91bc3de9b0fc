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
        phase, percent, unasked_message, unasked_error,
        coalesce(attempts, 0) + 1, c.max_attempts, c.name, c.host, c.started_at, c.mean_wait_ms,
        c.on_failure
    from unnest(given) g
    cross join lateral (
        select name, host, started_at, mean_wait_ms, max_attempts, on_failure from queued.claimed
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
