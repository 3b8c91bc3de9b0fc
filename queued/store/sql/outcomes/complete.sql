-- Stores completions that have no message, the common case, and releases the jobs that waited for
-- them. The arrays run side by side, and `tokens` has the distinct `claims`. It gives way quickly to
-- a lock. After that, or if `all_stored` is false, the daemon calls record_attempts for each job.
create function queued.complete(
    job_ids bigint[], claims bigint[], tokens bigint[], durations_ns bigint[], results text[],
    out all_stored boolean, out unblocked integer, out cancelled json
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
    all_stored := stored = cardinality(job_ids);
    if (select true from queued.recheck where tries = 0 order by job_id limit 1) then
        select * into unblocked, cancelled from queued.unblock(1000);
    end if;
end $$;
