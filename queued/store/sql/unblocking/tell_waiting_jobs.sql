-- Takes finished jobs out of their lines and dependencies. Returns the jobs that may now be free.
-- `unhappy` has those of them that did not complete.
create function queued.tell_waiting_jobs(final bigint[], unhappy bigint[])
returns bigint[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    max_edges integer := cardinality(final) + 2000;
    keys text[];
    concerned bigint[];
    edges integer;
begin
    -- A probe for the whole range of ids spares each table a search for each id.
    with ids as (select min(id), max(id) from (select unnest(final) as id) given),
    own_edges as (
        delete from queued.dependency where child_id = any(final) and (
            select true from queued.dependency
            where child_id between (select min from ids) and (select max from ids) limit 1)
    ), left_line as (
        delete from queued.serial_line where job_id = any(final) and (
            select true from queued.serial_line
            where job_id between (select min from ids) and (select max from ids) limit 1)
        returning key
    )
    select array_agg(key) into keys from left_line;
    if keys is not null then
        concerned := array(
            select first.job_id from (select distinct unnest(keys)) k(key), lateral (
                select job_id from queued.serial_line where key = k.key
                order by key, job_id limit 1) first);
    end if;

    with edge as materialized (
        select ctid, child_id, must_complete and parent_id in (select unnest(unhappy)) as fails
        from queued.dependency where parent_id = any(final) and not has_failed
        limit max_edges
    ), failed as (
        update queued.dependency set has_failed = true
        where ctid = any(array(select ctid from edge where fails))
    ), satisfied as (
        delete from queued.dependency
        where ctid = any(array(select ctid from edge where not fails))
    )
    select concerned || array_agg(distinct child_id), count(*) into concerned, edges from edge;
    if edges = max_edges then  -- They have more children, for the next call.
        perform queued.add_rechecks(final);
    end if;
    return concerned;
end $$;
