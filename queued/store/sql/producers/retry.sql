-- Runs a failed or cancelled job again as a new job, once. Where it cannot, `problem` says why.
create function queued.retry(
    job bigint, new_priority integer, delay interval, fresh boolean default false,
    out new_job bigint, out problem text
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_variable
declare
    was queued.outcome;
    new queued.job;
    parent bigint;
begin
    select * into new from queued.job j where j.id = job for no key update;
    select * into was from queued.outcome where id = job;
    new_job := was.retried_as;
    if was.state is null or was.state = 'completed' then
        problem := format('Job %s is %s; only a failed or cancelled job can be retried.',
            job, coalesce((select state::text from queued.jobs where id = job), 'gone'));
    end if;
    if new_job is not null or problem is not null then
        return;
    end if;
    select p into parent from (select queued.latest_retry(unnest(new.after))) latest(p)
    where (select true from queued.job j where j.id = p) is null
        or new.run_if is null and (select state <> 'completed' from queued.outcome where id = p)
    order by p limit 1;
    if found then
        problem := format('Job %s waits for job %s, which did not complete or is no longer '
            'kept. Retry that one first.', job, parent);
        return;
    end if;
    problem := queued.debounce_conflict(new);
    if problem is not null then
        return;
    end if;
    new.id := null;
    new.retry_of := job;
    new.after := case when new.after is not null then queued.checked_parents(new.after, null) end;
    new.run_at := statement_timestamp() + coalesce(delay, '0');
    new.expires_at := case when new.expires_at > new.run_at then new.expires_at end;
    new.debounce_until := null;
    new.priority := coalesce(new_priority, new.priority);
    new_job := (queued.insert_jobs(new, array[new.payload::text]))[1];
    -- A live job that holds the unique key is the retry only if it does the same work.
    if new.unique_key is not null
        and (select payload::text from queued.job j where j.id = new_job) <> new.payload::text
    then
        problem := format('Job %s was not retried, because job %s has its unique key and another '
            'payload. Retry it when that one has finished.', job, new_job);
        new_job := null;
    else
        update queued.outcome set retried_as = new_job where id = job;
        perform queued.note_dependants(job);
        if not fresh then
            perform queued.copy_steps(job, new_job);
        end if;
    end if;
end $$;
