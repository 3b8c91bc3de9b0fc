-- Carries out the enqueues that were deferred for these jobs, and leaves one job waiting in each
-- of their debounce lines. Returns how many it has put back into `recheck` because of a lock.
--
-- One open transaction may hold thousands of the keys, and each costs a short wait. So a call puts
-- the rest back after 20 ms of such waits. The order is random, so that free keys get their turn.
create function queued.apply_deferred(job_ids bigint[], next_try integer) returns integer
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    request record;
    began timestamptz;
    waited interval := '0';
    postponed bigint[] := '{}';
begin
    for request in
        select job_id, array_agg(version order by version desc) as versions
        from queued.deferred_enqueue where job_id = any(job_ids) group by job_id order by random()
    loop
        if waited < '20 ms' then
            began := clock_timestamp();
            continue when queued.apply_newest(request.job_id, request.versions);
            waited := waited + (clock_timestamp() - began);
        end if;
        postponed := postponed || request.job_id;
    end loop;
    if cardinality(postponed) > 0 then
        insert into queued.recheck select unnest(postponed), next_try;
    end if;
    return cardinality(postponed) + (
        select count(*) filter (where not queued.keep_newest(key)) from (
            select distinct key from queued.serial_line
            where job_id = any(job_ids) and queued.is_debounce_line(key)) lines);
end $$;
