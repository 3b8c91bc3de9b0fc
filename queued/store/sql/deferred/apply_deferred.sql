-- Carries out the enqueues that were deferred for these jobs, and leaves one job waiting in each
-- of their debounce lines. Returns how many it has put back into `recheck` because of a lock.
create function queued.apply_deferred(job_ids bigint[], next_try integer) returns integer
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    request record;
    new queued.job;
    postponed integer := 0;
begin
    for request in
        select job_id, array_agg(version order by version desc) as versions
        from queued.deferred_enqueue where job_id = any(job_ids) group by job_id
    loop
        select * into new from jsonb_populate_record(null::queued.job, (
            select options from queued.deferred_enqueue
            where job_id = request.job_id and version = request.versions[1]));
        select payload into new.payload from queued.deferred_enqueue
        where job_id = request.job_id and version = request.versions[1];
        continue when not found;  -- It has just been cancelled.
        -- A transaction that is cancelling the job holds its requests.
        perform from queued.deferred_enqueue
        where job_id = request.job_id and version = request.versions[1] for update skip locked;
        if not (case when not found then false
            when new.unique_key is not null then queued.apply_unique(request.job_id, new)
            else queued.apply_debounced(request.job_id, new) end)
        then
            insert into queued.recheck values (request.job_id, next_try);
            postponed := postponed + 1;
        else
            delete from queued.deferred_enqueue where ctid = any(array(
                select ctid from queued.deferred_enqueue
                where job_id = request.job_id and version = any(request.versions)
                for update skip locked));
        end if;
    end loop;
    return postponed + (
        select count(*) filter (where not queued.keep_newest(key)) from (
            select distinct key from queued.serial_line
            where job_id = any(job_ids) and queued.is_debounce_line(key)) lines);
end $$;
