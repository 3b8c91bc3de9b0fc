-- Stores completions that have no message, the common case. The arrays run side by side, and
-- `tokens` has the distinct `claims`. Returns the jobs that their claims do not hold, and whether
-- `unblock` has work. It gives way quickly to a lock, and the daemon then calls record_attempts.
create function queued.complete(
    job_ids bigint[], claims bigint[], tokens bigint[], durations_ns bigint[], results text[],
    out refused bigint[], out unblocks boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = off set enable_mergejoin = off
set lock_timeout = '200ms' as $$
declare
    stored integer;
begin
    insert into queued.outcome (id, claim, started_at, finished_at, state, duration_ms, waited_ms,
        handler_max_attempts, counts_attempt, name, host, result)
    select id, token, started_at, statement_timestamp(), 'completed', ns / 1e6::float8,
        mean_wait_ms, max_attempts, true, name, host, result::json
    from (
        select unnest(job_ids) as id, unnest(claims) as token, unnest(durations_ns) as ns,
            unnest(results) as result
    ) done join (
        select unnest(ids) as id, token, started_at, mean_wait_ms, max_attempts, name, host
        from (select * from queued.claimed where token = any(tokens)
              order by token, name for update) locked
    ) held using (id, token);
    get diagnostics stored = row_count;
    -- Where any is refused, the daemon asks about all. Those stored here are then found stored.
    refused := case when stored = cardinality(job_ids) then '{}' else job_ids end;
    unblocks := (select true from queued.recheck where tries = 0 order by job_id limit 1)
        is not null;
end $$;
