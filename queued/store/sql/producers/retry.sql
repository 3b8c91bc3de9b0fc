-- Runs a failed or cancelled job again as a new job, once. Where it cannot, `problem` says why.
create function queued.retry(
    job bigint, new_priority integer, delay interval, out new_job bigint, out problem text
) language plpgsql set enable_seqscan = off as $$
declare
    was queued.history;
    parents bigint[];
    parent bigint;
begin
    select * into was from queued.history where id = job for update;
    new_job := was.retried_as;
    if was.state is null or was.state = 'completed' then
        problem := format('Job %s is %s; only a failed or cancelled job can be retried.',
            job, coalesce((select state::text from queued.jobs where id = job), 'gone'));
    end if;
    if new_job is not null or problem is not null then
        return;
    end if;
    if was.after is not null then
        parents := array(select distinct queued.latest_retry(p) from unnest(was.after) p order by 1);
        select p into parent from unnest(parents) p where coalesce(
            (select state in ('failed', 'cancelled') from queued.jobs where id = p), true) limit 1;
        if found then
            problem := format('Job %s waits for job %s, which did not complete or is no longer '
                'kept. Retry that one first.', job, parent);
            return;
        end if;
    end if;
    -- While a live job holds the unique key, that job is the retry.
    new_job := (queued.submit(
        was.name, array[was.payload::text], was.own_max_attempts, null, delay,
        coalesce(new_priority, was.priority), was.owner, queued.bare_key(was.unique_key),
        queued.bare_key(was.serial_key), parents,
        coalesce(not starts_with(coalesce(was.unique_key, was.serial_key), chr(31)), false)))[1];
    update queued.live set retry_of = job
    where id = new_job and retry_of is null and created_at = statement_timestamp();
    update queued.history set retried_as = new_job where id = job;
end $$;
