-- Completes the only job of a claim, and gives that claim to a job that `followers` has read. This
-- costs a quarter as much as releasing that job and finding it again among the ready ones.
-- It does both or neither, and returns which. Its rows are fresh, so index-only scans only cost more.
create function queued.hand_over(
    claimer bigint, claimer_epoch integer, queue text, claim_token bigint,
    done bigint, done_ns bigint, done_result text,
    follower bigint, follower_max_attempts integer, follower_on_failure text
) returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_indexonlyscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '200ms' as $$
declare
    held record;
    handler text;
    line text collate "C";  -- The key of their serial line, or NULL in a chain.
    took_ms real := done_ns / 1e6::float8;
begin
    -- These are the locks that `complete` and `claim` take.
    select c.ctid, name, c.host, c.started_at, mean_wait_ms, max_attempts, serial_turn,
        exists (select from queued.unique_lock where job_id = done) as has_unique_key,
        exists (select from queued.pause) as has_pauses
    into held from queued.claimed c, queued.daemon d
    where token = claim_token and ids = array[done] and undated is null and daemon_id = claimer
        and d.id = claimer and epoch = claimer_epoch and condemned is null
    for update of c for key share of d;
    if not found or (held.has_pauses and queued.is_paused(follower, queue)) then
        return false;
    end if;
    line := held.serial_turn;
    if line is null then
        select key into line from queued.serial_line where job_id = done;
    end if;

    delete from queued.pending p
    where id = follower and wait_state = 'blocked' and due_at <= statement_timestamp()
        -- `unblock` postpones a newer dependant than this sees, for as long as the claim is locked.
        and not exists (select from queued.dependency
                        where parent_id = done and not has_failed and child_id <> follower)
        -- A job with a lower id may have committed since the line was read.
        and not exists (select from queued.serial_line
                        where key = line and job_id < follower and job_id <> done)
        -- A row with no xmax has never been locked, as in `take`.
        and (xmax = 0 or (select true from queued.pending where ctid = p.ctid for update skip locked))
    returning name into handler;
    if not found then
        return false;
    elsif line is null then
        delete from queued.dependency where child_id = follower;
    else
        delete from queued.serial_line where job_id = done;
    end if;
    if held.has_unique_key then
        delete from queued.unique_lock where job_id = done;
    end if;

    with finished as (
        insert into queued.outcome (id, claim, started_at, finished_at, state, duration_ms, waited_ms,
            handler_max_attempts, counts_attempt, name, host, result, is_handed_over)
        values (done, claim_token, held.started_at, statement_timestamp(), 'completed', took_ms,
            held.mean_wait_ms, held.max_attempts, true, held.name, held.host, done_result::json, true)
    ), counted as (
        insert into queued.job_stats as s
        values (date_trunc('minute', statement_timestamp()), held.name, 'completed',
            width_bucket(took_ms, queued.duration_bounds_ms()), pg_backend_pid(), 1, took_ms,
            coalesce(held.mean_wait_ms, 0))
        on conflict (period, name, state, bucket, writer) do update set
            jobs = s.jobs + 1, duration_ms = s.duration_ms + excluded.duration_ms,
            waited_ms = s.waited_ms + excluded.waited_ms
    )
    update queued.claimed set name = handler, ids = array[follower], started = '{}',
        started_at = statement_timestamp(), mean_wait_ms = 0, max_attempts = follower_max_attempts,
        on_failure = follower_on_failure, serial_turn = line
    where ctid = held.ctid;
    return true;
end $$;
