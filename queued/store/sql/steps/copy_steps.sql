-- Gives a job's steps to its retry. A live job that stands in for the retry keeps its own.
create function queued.copy_steps(original bigint, retry bigint) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    if (select retry_of from queued.job where id = retry) is distinct from original then
        return;
    end if;
    insert into queued.step_enqueue (job_id, key, ids)
    select retry, key, ids from queued.step_enqueue where job_id = original;
    insert into queued.step (job_id, stored_at, wake_at, number, name, result)
    select retry, stored_at, wake_at, number, name, result from queued.step where job_id = original;
    if found then
        update queued.pending set has_state = true where id = retry;
    end if;
end $$;
