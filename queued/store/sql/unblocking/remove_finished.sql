-- Takes finished jobs out of their lines and dependencies. Returns the jobs that may now be free.
-- `unsuccessful` has those that did not complete. Their ids lie from `first_id` to `last_id`.
--
-- The dependants of `replaced` jobs are left to follow_replacements. One that has committed since
-- that ran must not be cancelled, and has put its parent into `recheck` again.
create function queued.remove_finished(
    final bigint[], unsuccessful bigint[], replaced bigint[], first_id bigint, last_id bigint
) returns bigint[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    max_edges integer := cardinality(final) + 2000;
    held record := queued.holdings_between(first_id, last_id);
    keys text[];
    concerned bigint[];
    edges integer;
begin
    if held.has_parents then
        delete from queued.dependency where child_id = any(final);
    end if;
    if held.is_in_line then
        with left_line as (delete from queued.serial_line where job_id = any(final) returning key)
        select array_agg(distinct key) into keys from left_line;
        concerned := array(
            select (select job_id from queued.serial_line where key = k order by key, job_id limit 1)
            from unnest(keys) k);
        concerned := array_remove(concerned, null);
    end if;
    if not held.has_dependants then
        return concerned;
    elsif replaced is not null then
        final := array(select unnest(final) except select unnest(replaced));
    end if;

    with edge as materialized (
        select ctid, child_id, must_complete and parent_id in (select unnest(unsuccessful)) as fails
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
