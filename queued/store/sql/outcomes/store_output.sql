-- Adds chunks of output, and deletes those that the middle of a long output has given up. A second
-- call with the same arguments changes nothing. It gives way quickly to a lock, as outcomes wait.
create function queued.store_output(chunks json, gaps json) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = on set lock_timeout = '200ms' as $$
declare
    gap record;
begin
    for gap in select * from json_to_recordset(gaps)
        as (job_id bigint, claim bigint, start bigint, stop bigint)
    loop
        delete from queued.job_output o where o.job_id = gap.job_id and o.claim = gap.claim
            and o.start >= gap.start and o.start < gap.stop;
    end loop;
    insert into queued.job_output
    select c.* from json_populate_recordset(null::queued.job_output, chunks) c
    -- Output can come after its job has finished, and must not outlive a purge of that job.
    where case when (select true from queued.outcome where id = c.job_id)
        then (select true from queued.job where id = c.job_id for key share skip locked)
        else (select true from queued.job where id = c.job_id) end
    on conflict do nothing;
end $$;
