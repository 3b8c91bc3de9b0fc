-- Takes finished jobs out of their lines and dependencies. Returns the jobs that may now be free.
create function queued.tell_waiting_jobs(final bigint[], batch_size integer) returns bigint[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    keys text[];
    concerned bigint[];
    edges tid[];
    completed bigint[];
begin
    with own_edges as (delete from queued.dependency where child_id = any(final)),
    left_line as (delete from queued.serial_line where job_id = any(final) returning key)
    select array_agg(key) into keys from left_line;
    if keys is not null then
        concerned := array(
            select first.job_id from (select distinct unnest(keys)) k(key), lateral (
                select job_id from queued.serial_line where key = k.key
                order by key, job_id limit 1) first);
    end if;

    edges := array(
        select ctid from queued.dependency where parent_id = any(final) and not has_failed
        limit 2 * batch_size);
    if cardinality(edges) = 2 * batch_size then  -- They have more children, for the next call.
        insert into queued.recheck (job_id) select distinct unnest(final);
    end if;
    if cardinality(edges) > 0 then
        completed := array(
            select id from queued.outcome where id = any(final) and state = 'completed');
        with edge as materialized (
            select ctid, child_id, must_complete and parent_id not in (select unnest(completed))
                as fails
            from queued.dependency where ctid = any(edges)
        ), failed as (
            update queued.dependency set has_failed = true
            where ctid = any(array(select ctid from edge where fails))
        ), satisfied as (
            delete from queued.dependency
            where ctid = any(array(select ctid from edge where not fails))
        )
        select concerned || array_agg(distinct child_id) into concerned from edge;
    end if;
    return concerned;
end $$;
