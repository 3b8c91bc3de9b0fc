-- While the caller holds a job's row of `job`, no daemon can make that job pending again. So one
-- that is neither pending nor final is running, and gets a request that its daemon will find.
create function queued.cancel_jobs(ids bigint[], by text, force boolean) returns bigint[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    asked bigint[];
    waiting bigint[];
begin
    perform queued.check_text('by', "by", 200), queued.require_recent_snapshot();
    asked := array(
        select id from queued.job j
        where id = any(ids) and (select true from queued.outcome where id = j.id) is null
        order by id for no key update);
    waiting := array(select id from queued.pending where id = any(asked) order by id for update);
    if cardinality(waiting) < cardinality(asked)
        and current_setting('transaction_isolation') <> 'read committed'
    then
        perform queued.require_not_returned(array(select unnest(asked) except select unnest(waiting)));
    end if;
    with requested as (
        insert into queued.job_state as s (id, cancel_requested_at, cancel_requested_by, forced)
        select job, statement_timestamp(), coalesce("by", session_user), coalesce(force, false)
        from unnest(asked) job where (select true from queued.outcome where id = job) is null
        on conflict (id) do update set
            cancel_requested_at = coalesce(s.cancel_requested_at, excluded.cancel_requested_at),
            cancel_requested_by = coalesce(s.cancel_requested_by, excluded.cancel_requested_by),
            forced = s.forced or excluded.forced
        returning id
    )
    select coalesce(array_agg(id), '{}') into asked from requested;
    if cardinality(waiting) > 0 then
        insert into queued.outcome (id, finished_at, state, counts_attempt, name, message)
        select id, clock_timestamp(), 'cancelled', false, name, 'The job was cancelled.'
        from queued.pending where id = any(waiting);
        delete from queued.deferred_enqueue where job_id = any(waiting);
        perform queued.wake('');
    end if;
    return asked;
end $$;
