-- Makes claimed jobs pending again. One with a delay takes its place in line by the time at which
-- it is due. The others go back to the front.
create function queued.requeue(results queued.attempt_result[]) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    insert into queued.job_state as s (id, run_at, started_at, attempts, max_attempts, isolated,
        message, result)
    select id, statement_timestamp() + make_interval(secs => delay_s), started_at,
        number - refund::integer,
        greatest(number, coalesce(
            (select max_attempts from queued.job j where j.id = r.id), handler_max_attempts)),
        isolate, message, result::json
    from unnest(results) r where outcome is not null
    on conflict (id) do update set
        run_at = coalesce(excluded.run_at, s.run_at), started_at = excluded.started_at,
        attempts = excluded.attempts, max_attempts = excluded.max_attempts,
        isolated = s.isolated or excluded.isolated, message = excluded.message,
        result = excluded.result, phase = null, percent = null;

    update queued.serial_line set has_turn = true  -- Its claim may have held its turn for it.
    where job_id = any(array(select id from unnest(results))) and not has_turn;
    perform queued.remove_claimed(
        array_agg(id order by id), array_agg(distinct claim), outcome is not null)
    from unnest(results) group by outcome is not null;

    insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, has_state, name,
        tenant, is_checked, expires_at, owner)
    select j.id, due_at, queued.wait_state_at(due_at), -j.priority,
        queued.bytes_to_claim(j.payload_bytes, j.after),
        j.max_attempts is distinct from 1 and s.isolated is not true,
        s.id is not null or j.expires_at is not null
            or (select true from queued.step where job_id = j.id limit 1) is not null,
        j.name, coalesce(j.tenant, ''), true,
        j.expires_at, coalesce(j.owner, '')
    from unnest(results) r
    cross join lateral (select * from queued.job where id = r.id offset 0) j
    left join lateral (select * from queued.job_state where id = r.id offset 0) s on true
    -- A job that other jobs may have blocked could not start when it was enqueued. Its wait goes on
    -- from the time at which the jobs of its claim became due.
    cross join greatest(j.created_at, coalesce(s.run_at, j.run_at), case
        when num_nonnulls(j.after, j.serial_key, j.unique_key, j.debounce_key, j.schedule_key) > 0
        then r.started_at - r.waited_ms * interval '1 ms' end) due_at;
    perform queued.keep_newest(key) from queued.serial_line
    where job_id = any(array(select id from unnest(results))) and queued.is_debounce_line(key);
    perform queued.wake('');
end $$;
