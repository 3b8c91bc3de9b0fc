-- Carries out the first of a job's deferred enqueues in `versions`, which is the newest, and deletes
-- them all. False if a lock is in the way. It relies on the planner settings of apply_deferred.
create function queued.apply_newest(waiting bigint, versions bigint[]) returns boolean
language plpgsql as $$
declare
    request queued.deferred_enqueue;
    new queued.job;
begin
    -- A transaction that is cancelling the job holds its requests.
    select * into request from queued.deferred_enqueue
    where job_id = waiting and version = versions[1] for update skip locked;
    if not found then
        return false;
    end if;
    new := jsonb_populate_record(null::queued.job, request.options);
    new.payload := request.payload;
    if not (case when new.unique_key is not null then queued.apply_unique(waiting, new)
        else queued.apply_debounced(waiting, new) end)
    then
        return false;
    end if;
    delete from queued.deferred_enqueue where ctid = any(array(
        select ctid from queued.deferred_enqueue where job_id = waiting and version = any(versions)
        for update skip locked));
    return true;
end $$;
