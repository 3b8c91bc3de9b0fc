-- Works out how many jobs the limits let start. One limit may cover several lines.

-- A limit in total, or for each tenant. A handler's own limit has the handler's name, and a shared
-- one has a unit separator and its own name.
create type queued.limit_rule as (
    name text collate "C", max_running integer, rate integer, window_s float8
);

-- A line of ready jobs, as a claim sees it. The daemon gives the settings.
create type queued.line as (
    name text collate "C", may_prefetch boolean, max_attempts integer, at_most_once boolean,
    limits queued.limit_rule[], tenant_limits queued.limit_rule[],  -- NULL if there are none
    rank integer, due_at timestamptz, id bigint,  -- the place at which reading starts
    reach integer,  -- how many jobs to read
    on_failure text, shared_limit text collate "C"
);

-- The claims that count against a limit. It is inlined, so it runs under its caller's settings.
create function queued.claims_under(limit_name text) returns table (ids bigint[], undated bigint[])
language sql stable as $$
    select ids, undated from queued.claimed where name = limit_name
    union all
    select ids, undated from queued.claimed
    where starts_with(limit_name, chr(31)) and shared_limit = substr(limit_name, 2)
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

-- A line that asks a limit for room. Under a limit in total, the tenant is a unit separator.
create type queued.limit_request as (tenant text collate "C", line text collate "C", allowed integer);

-- Divides what a limit allows each tenant among the lines that ask, in their order. Returns a share
-- for each request.
--
-- With `takes_turns`, the lines that it has turned down before come first. Those may be another
-- queue's or another host's, and room is kept for such a line for a quarter of a second.
create function queued.divide(
    limit_name text, requests queued.limit_request[], takes_turns boolean,
    out shares integer[], out is_divided boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = on as $$
declare
    tenants text[] := array(select distinct tenant from unnest(requests) where takes_turns);
    has_offered boolean;
begin
    delete from queued.limit_turn where name = limit_name and tenant = any(tenants)
        and offered_at < statement_timestamp() - interval '250 ms';
    with divided as (
        select tenant, line, place, row_id, offered_at,
            queued.share(max(allowed) over own, row_number() over (
                partition by tenant order by waits_since, place, line), count(*) over own) as share,
            max(allowed) over own > 0 and count(*) over own > 1 as has_rivals
        from unnest(requests) with ordinality r(tenant, line, allowed, place) full join (
            select ctid as row_id, * from queued.limit_turn
            where name = limit_name and tenant = any(tenants)) waiting using (tenant, line)
        window own as (partition by tenant)
    ), served as (
        delete from queued.limit_turn
        where ctid = any(array(select row_id from divided where share > 0 and place is not null))
    ), offered as (
        update queued.limit_turn set offered_at = statement_timestamp() where ctid = any(array(
            select row_id from divided where share > 0 and place is null and offered_at is null))
        returning line
    ), turned_down as (
        insert into queued.limit_turn (name, tenant, line, waits_since)
        select limit_name, tenant, line, statement_timestamp() from divided
        where takes_turns and share = 0 and row_id is null
    )
    select array_agg(share order by place) filter (where place is not null), bool_or(has_rivals),
        exists (select from offered)
    into shares, is_divided, has_offered from divided;
    if has_offered then
        perform queued.wake('');
    end if;
end $$;

-- Lowers each line's reach to its share of what its limits allow, and drops those with none.
-- `is_divided` says that a line may get more if it soon asks again.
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
    members integer[];
    allowed integer;
    divided record;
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
        select rule, array_agg(ordinality order by rank, due_at, id) as places
        from (select *, unnest(limits) as rule from unnest(lines) with ordinality) l group by rule
        order by starts_with((rule).name, chr(31))
        -- A line at its own limit needs no share of another.
    loop
        members := array(select n from unnest(covered.places) n where lines[n].reach > 0);
        continue when members = '{}';
        allowed := queued.allowance(covered.rule);
        divided := queued.divide((covered.rule).name, array(
            select (chr(31), lines[n].name, allowed)::queued.limit_request from unnest(members) n
        ), true);
        is_divided := is_divided or divided.is_divided;
        for n in 1 .. cardinality(members) loop
            lines[members[n]].reach := least(lines[members[n]].reach, divided.shares[n]);
        end loop;
    end loop;
    lines := (select array_agg(l) from unnest(lines) l where l.reach > 0);
end $$;
