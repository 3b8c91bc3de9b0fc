-- Works out how many jobs the limits let start. One limit may cover several lines.

-- A limit in total, or for each tenant. A handler's own limit has the handler's name.
create type queued.limit_rule as (
    name text collate "C", max_running integer, rate integer, window_s float8
);

-- A line of ready jobs, as a claim sees it. The daemon gives the settings.
create type queued.line as (
    name text collate "C", may_prefetch boolean, max_attempts integer, at_most_once boolean,
    limits queued.limit_rule[], tenant_limits queued.limit_rule[],  -- NULL if there are none
    rank integer, due_at timestamptz, id bigint,  -- the place at which reading starts
    reach integer,  -- how many jobs to read
    on_failure text
);

-- The claims that count against a limit. It is inlined, so it runs under its caller's settings.
create function queued.claims_under(limit_name text) returns table (ids bigint[], undated bigint[])
language sql stable as $$
    select ids, undated from queued.claimed where name = limit_name
$$;

-- The part of `total` that the `place`th of `parts` gets. The first ones get what is left over.
create function queued.share(total bigint, place bigint, parts bigint) returns integer
language sql immutable
    return (greatest(total, 0) + parts - place) / parts;

-- How many jobs a limit lets start now. It relies on the lock and the settings of within_limits.
create function queued.allowance(rule queued.limit_rule) returns integer language plpgsql as $$
declare
    used integer := (select permits from queued.throttle where name = rule.name);
    expired integer;
    running integer;
begin
    if used is null then
        insert into queued.throttle values (rule.name) returning permits into used;
    end if;
    if rule.rate is not null then
        with gone as (
            delete from queued.permit where name = rule.name
                and started_by < statement_timestamp() - make_interval(secs => rule.window_s)
            returning starts
        )
        select sum(starts) into expired from gone;
        if expired > 0 then
            update queued.throttle set permits = permits - expired where name = rule.name
            returning permits into used;
        end if;
    end if;
    if rule.max_running is not null then
        select coalesce(sum(cardinality(ids)), 0) into running from queued.claims_under(rule.name);
    end if;
    return least(rule.rate - used, rule.max_running - running);
end $$;

-- Lowers each line's reach to its share of what its limits allow, and drops those with none.
-- `is_divided` says that a line might get more if it asked again.
--
-- Claims with limits take turns, until their commits. There is one lock for all limits, because the
-- claims of several queues share a transaction, and could not take many in one order. If the turn
-- does not come, the pass fails, and the next one calls queued.evict.
create function queued.within_limits(inout lines queued.line[], out is_divided boolean)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '2s' as $$
declare
    covered record;
    allowed integer;
    members integer[];
begin
    perform pg_advisory_xact_lock('queued.throttle'::regclass::integer, 0);
    is_divided := false;
    for covered in select distinct r.* from unnest(lines) l, unnest(l.tenant_limits) r
        where r.rate is not null
    loop
        delete from queued.tenant_permit where name = covered.name and starts > 0
            and started_by < statement_timestamp() - make_interval(secs => covered.window_s);
    end loop;
    for covered in
        select r as rule, array_agg(l.ordinality order by l.rank, l.due_at, l.id) as places
        from unnest(lines) with ordinality l, unnest(l.limits) r group by r order by r
    loop
        members := array(select n from unnest(covered.places) n where lines[n].reach > 0);
        allowed := queued.allowance(covered.rule);
        is_divided := is_divided or cardinality(members) > 1 and allowed > 0;
        for n in 1 .. cardinality(members) loop
            lines[members[n]].reach := least(
                lines[members[n]].reach, queued.share(allowed, n, cardinality(members)));
        end loop;
    end loop;
    lines := (select array_agg(l) from unnest(lines) l where l.reach > 0);
end $$;
