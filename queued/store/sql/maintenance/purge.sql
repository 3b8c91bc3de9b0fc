-- Deletes finished jobs, but not one that an unfinished job comes after. With `keeps_chains`, it
-- also leaves what a retry would need: a job that its parent's failure cancelled, while that parent
-- is kept, and a completed parent of a job that can still be retried.
create function queued.purge(ids bigint[], keeps_chains boolean default false) returns integer
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan
set enable_bitmapscan = on set enable_sort = on  -- `expire` has them off, and job_after needs a bitmap.
as $$
declare
    -- An open transaction that enqueues a dependant has locked its parents.
    locked bigint[] := array(select id from queued.job where id = any(ids) for update skip locked);
    parents bigint[];
    purged bigint[];
begin
    -- One probe for each job, since `after && locked` costs the jobs times all their dependants.
    parents := array(
        select p.id from queued.outcome p where p.id = any(locked) and (
            select true from queued.job j
            left join lateral (select * from queued.outcome where id = j.id offset 0) o on true
            where after @> array[p.id] and after is not null and (o.id is null or keeps_chains
                and p.state = 'completed' and o.state <> 'completed' and o.retried_as is null)
            limit 1));
    with gone as (
        delete from queued.outcome o where id = any(locked)
            and id not in (select unnest(parents))
            and not (keeps_chains and retried_as is null and cancelled_by_parent is not null
                and (select true from queued.job where id = o.cancelled_by_parent) is not null)
        returning id
    )
    select array_agg(id) into purged from gone;
    delete from queued.job where id = any(purged);
    delete from queued.job_state where id = any(purged);
    delete from queued.attempt where job_id = any(purged);
    delete from queued.job_output where job_id = any(purged);
    delete from queued.step where job_id = any(purged);
    delete from queued.step_enqueue where job_id = any(purged);
    return coalesce(cardinality(purged), 0);
end $$;
