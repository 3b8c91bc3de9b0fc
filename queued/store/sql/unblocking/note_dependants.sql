-- Has retry_dependants look at the jobs that were cancelled, or are about to be, because they came
-- after this job or after one of which it is a retry.
create function queued.note_dependants(retried bigint) returns void language plpgsql
set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan
set enable_bitmapscan = on as $$  -- job_after needs a bitmap.
declare
    parent bigint := retried;
begin
    while parent is not null loop
        insert into queued.dependant_retry
        select id from queued.job j
        where after @> array[parent] and after is not null and run_if is null and coalesce(
            (select cancelled_by_parent is not null and retried_as is null
             from queued.outcome where id = j.id), true);
        if found then  -- This makes a daemon call `unblock`.
            insert into queued.recheck (job_id) values (retried);
        end if;
        parent := (select retry_of from queued.job where id = parent);
    end loop;
end $$;
