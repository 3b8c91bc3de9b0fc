-- Carries out the requests that were left for these jobs, and leaves one job waiting in each of
-- their debounce lines. Returns how many it has put back into `recheck` because of a lock.
create function queued.settle_debounced(job_ids bigint[], next_try integer) returns integer
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    request record;
    new queued.job;
    newer queued.job;
    line text;
    postponed integer := 0;
begin
    for request in
        select job_id, array_agg(version order by version desc) as versions
        from queued.debounce_request where job_id = any(job_ids) group by job_id
    loop
        select * into new from jsonb_populate_record(null::queued.job, (
            select options from queued.debounce_request
            where job_id = request.job_id and version = request.versions[1]));
        select payload into new.payload from queued.debounce_request
        where job_id = request.job_id and version = request.versions[1];
        continue when not found;  -- It has just been cancelled.
        -- If a newer payload has started meanwhile, the run that this request is owed repeats it.
        line := queued.debounce_line(new.name, new.owner, new.debounce_key);
        select * into newer from queued.job
        where id = any(request.job_id || array(select job_id from queued.serial_line where key = line))
            and debounce_version > new.debounce_version
        order by debounce_version desc limit 1;
        if found then
            new.payload := newer.payload;
            new.debounce_version := newer.debounce_version;
        end if;
        -- A transaction that is cancelling the job holds its requests.
        perform from queued.debounce_request
        where job_id = request.job_id and version = request.versions[1] for update skip locked;
        if (case when found then queued.debounce(new, new.payload::text, true) end) is null then
            insert into queued.recheck values (request.job_id, next_try);
            postponed := postponed + 1;
        else
            delete from queued.debounce_request where ctid = any(array(
                select ctid from queued.debounce_request
                where job_id = request.job_id and version = any(request.versions)
                for update skip locked));
        end if;
    end loop;
    return postponed + (
        select count(*) filter (where not queued.keep_newest(key)) from (
            select distinct key from queued.serial_line
            where job_id = any(job_ids) and queued.is_debounce_line(key)) lines);
end $$;
