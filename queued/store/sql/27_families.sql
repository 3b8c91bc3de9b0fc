-- Counts large sets of related jobs, such as a step's 100,000 children. A set is a multirange of
-- ids, so that consecutive jobs cost one index scan and not a lookup each.

create function queued.id_ranges(ids bigint[]) returns int8multirange language sql immutable
    return (select coalesce(range_agg(int8range(id, id + 1)), '{}') from unnest(ids) id);

-- The set, with each job that was retried or replaced exchanged for its latest job.
create function queued.latest_ranges(jobs int8multirange) returns int8multirange
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return (
        select jobs - queued.id_ranges(array_agg(id)) + queued.id_ranges(array_agg(latest_id))
        from unnest(jobs) r, lateral (
            select id, latest_id from queued.latest_jobs where id >= lower(r) and id < upper(r)
            offset 0) l
        where id <> latest_id);
end $$;

-- The jobs of a set that are still kept, with their states. It is inlined, so it runs under its
-- caller's planner settings.
create function queued.states_in(jobs int8multirange)
returns table (id bigint, state queued.state, finished_at timestamptz) language sql stable as $$
    select o.* from unnest(jobs) r, lateral (
        select id, state, finished_at from queued.outcome where id >= lower(r) and id < upper(r)
        offset 0) o
    union all
    select p.id, 'pending', null from unnest(jobs) r, lateral (
        select id from queued.pending where id >= lower(r) and id < upper(r) offset 0) p
    union all
    select id, 'running', null from (
        select c.id from queued.claimed, unnest(ids) c(id) where jobs @> c.id order by 1) held
$$;

-- How many of a set's latest jobs are in each state, with the first ids of each. It leaves out those
-- up to the id `after`. One that is no longer kept has a NULL state.
create function queued.count_states(jobs int8multirange, max_ids integer, after bigint)
returns table (state queued.state, total bigint, ids bigint[], finished_at timestamptz)
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set enable_sort = off
set plan_cache_mode = force_generic_plan as $$
declare
    latest int8multirange :=
        queued.latest_ranges(jobs) * int8multirange(int8range(after, null, '()'));
    missing bigint := (select sum(upper(r) - lower(r)) from unnest(latest) r);
begin
    for state, total, ids, finished_at in
        select s.state, count(*), (array_agg(s.id))[:max_ids], max(s.finished_at)
        from queued.states_in(latest) s group by 1
    loop
        missing := missing - total;
        return next;
    end loop;
    return query select null::queued.state, missing, '{}'::bigint[], null::timestamptz
    where missing > 0;
end $$;

-- How many unfinished jobs a cancellation of this one would reach besides itself, by the rules of
-- lock_with_children. It stops, and `is_complete` is false, after `max_steps` calls of children.
create function queued.count_descendants(
    root bigint, max_steps integer, out unfinished bigint, out is_complete boolean
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set enable_sort = off
set plan_cache_mode = force_generic_plan as $$
declare
    parents int8multirange := queued.id_ranges(array[root]);
    seen int8multirange := parents;
    calls int8multirange[];
    children int8multirange;
begin
    unfinished := 0;
    while max_steps > 0 loop
        calls := array(
            select s.id_ranges from unnest(parents) r, lateral (
                select id_ranges from queued.step_children
                where job_id >= lower(r) and job_id < upper(r) offset 0) s
            limit max_steps);
        exit when cardinality(calls) = 0;
        max_steps := max_steps - cardinality(calls);
        children := queued.latest_ranges(
            (select range_agg(r) from unnest(calls) c(ranges), unnest(c.ranges) r)) - seen;
        parents := children - queued.id_ranges(array(  -- Leave out those that only stand in.
            select unnest(ids) from (
                select parent_id, array_agg(id) as ids from unnest(children) r, lateral (
                    select id, parent_id from queued.job where id >= lower(r) and id < upper(r)
                    offset 0) j
                where (parents @> parent_id) is not true group by 1) other
            where (parents @> queued.latest(parent_id)) is not true));
        seen := seen + parents;
        unfinished := unfinished + (
            select count(*) from queued.states_in(parents) where state in ('pending', 'running'));
    end loop;
    is_complete := max_steps > 0;
end $$;
