-- What a daemon stores about its jobs while they run: progress and output.

-- Stores whether claimed jobs have started, and their progress. Returns those of `job_ids` that
-- should stop. Progress is left out while another transaction holds the job.
create function queued.exchange_status(job_ids bigint[], updates json)
returns table (job_id bigint, is_forced boolean) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '2s' as $$
declare
    u record;
    claim queued.claimed;
    is_dated boolean;
begin
    for u in
        select * from json_to_recordset(updates) as given(
            id bigint, claim bigint, started boolean, running_s float8, phase text, percent float8)
        order by given.claim, given.id
    loop
        select * into claim from queued.claimed
        where token = u.claim and name = (select name from queued.job where id = u.id)
            and u.id = any(ids) for no key update;
        continue when not found;
        is_dated := u.running_s is not null and coalesce(u.id = any(claim.undated), false);
        if is_dated or u.started <> (u.id = any(claim.started)) then
            update queued.claimed set
                started = array_remove(started, u.id) || case when u.started then array[u.id] end,
                undated = case when is_dated then array_remove(undated, u.id) else undated end
            where (token, name) = (claim.token, claim.name);
        end if;
        if is_dated then
            perform queued.date_starts(claim.rated, claim.tenant_rated,
                array[u.id], clock_timestamp() - make_interval(secs => u.running_s));
        end if;
        if u.phase is not null or u.percent is not null then
            insert into queued.job_state (id, phase, percent)
            select id, u.phase, u.percent from queued.job where id = u.id
            for no key update skip locked
            on conflict (id) do update set phase = excluded.phase, percent = excluded.percent;
        end if;
    end loop;
    return query
    select id, forced from queued.job_state
    where id = any(job_ids) and cancel_requested_at is not null;
end $$;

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
