-- Finds which tenants may start a job, given their limits and pauses.

-- One tenant's ready jobs of one line and one priority.
create type queued.tenant_line as (
    name text collate "C", tenant text collate "C",
    has_wrapped boolean,  -- The sweep came to it after starting again from the first tenant.
    due_at timestamptz, id bigint,  -- its first job that no other transaction has locked
    may_prefetch boolean,
    allowance integer  -- how many of its jobs the limits let start
);

-- What these tenants have used of a limit per tenant. A job whose start is not dated
-- yet counts as a start. It is stable, so that one snapshot sees such a job in exactly one table.
create function queued.tenant_usage(limit_name text, tenants text[], window_s float8)
returns table (tenant text, running bigint, started bigint) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return query
    select used.tenant, sum(used.running)::bigint, sum(used.started)::bigint from (
        select coalesce((select j.tenant from queued.job j where j.id = held.id), '') as tenant,
            1 as running, 0 as started
        from (select unnest(ids) as id from queued.claims_under(limit_name)) held
        union all
        select coalesce((select j.tenant from queued.job j where j.id = held.id), ''), 0, 1
        from (select unnest(undated) as id from queued.claims_under(limit_name)) held
        where window_s is not null
        union all
        select wanted, 0, (
            select coalesce(sum(starts), 0) from queued.tenant_permit p
            where p.tenant = wanted and name = limit_name
                and started_by >= statement_timestamp() - make_interval(secs => window_s))
        from unnest(tenants) wanted where window_s is not null
    ) used group by used.tenant;
end $$;

-- Lowers each allowance to its share of what its tenant has left, and drops those with none. The
-- caller has the lock of within_limits. With `is_trial` no line gets or loses a turn. Nor does any
-- under a handler's own limit, which spares a row for each tenant that has reached it.
create function queued.within_tenant_limits(
    heads queued.tenant_line[], lines queued.line[], is_trial boolean default false
) returns queued.tenant_line[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = off as $$
declare
    rule record;
    covered queued.tenant_line[];
    requests queued.limit_request[];
    shares integer[];
begin
    for rule in select r.*, array_agg(l.name) as members
        from unnest(lines) l, unnest(l.tenant_limits) r group by 1, 2, 3, 4 order by 1 desc
    loop
        select array_agg(h), array_agg(request) into covered, requests from (
            select h, (h.tenant, h.name, least(rule.max_running - coalesce(running, 0),
                rule.rate - coalesce(started, 0)))::queued.limit_request as request
            from unnest(heads) h left join queued.tenant_usage(rule.name, array(
                select distinct tenant from unnest(heads) where name = any(rule.members)
            ), rule.window_s) used on used.tenant = h.tenant
            where h.name = any(rule.members) order by h.due_at, h.id) oldest_first;
        continue when covered is null;
        shares := (queued.divide(
            rule.name, requests, starts_with(rule.name, chr(31)) and not is_trial)).shares;
        heads := array(
            select h from unnest(heads) h where name <> all(rule.members)
            union all
            select (name, tenant, has_wrapped, due_at, id, may_prefetch, least(allowance, share))
                ::queued.tenant_line
            from unnest(covered, shares) c(name, tenant, has_wrapped, due_at, id, may_prefetch,
                allowance, share) where share > 0);
    end loop;
    return heads;
end $$;

-- The next priority of a line that has a job whose tenant is neither paused nor at a limit.
--
-- It reads the index in short stretches, and each begins after the tenant at which the last ended.
-- So a priority with one held job costs one index entry, and one with a million costs two stretches.
create function queued.next_rank(line queued.line) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_sort = off as $$
declare
    stretch constant integer := 128;
    from_rank bigint := line.rank + 1::bigint;
    from_tenant text := '';
    open_rank integer;
    candidates text[];
    at_limit text[] := '{}';
    newly_at_limit text[];
begin
    loop
        with recursive step as (
            select from_rank as rank, from_tenant collate "C" as tenant,
                null::integer as first_open, null::text[] collate "C" as tenants
            union all
            select case when open is null then last_rank else s.rank end,
                case when open is not null then s.tenant else coalesce(
                    case when last_rank = s.rank then last_tenant || chr(1) end, '') end,
                open, open_tenants
            from step s, lateral (
                select max(rank) as last_rank, max(tenant) filter (where rank = s.rank) as last_tenant,
                    min(rank) filter (where is_open) as open,
                    array_agg(tenant) filter (where is_open) as open_tenants
                from (
                    select rank, tenant, tenant not in (
                        select name from queued.paused('tenant')
                        union all select unnest(at_limit)) as is_open
                    from queued.pending
                    where wait_state = 'ready' and name = line.name
                        and (rank, tenant) >= (s.rank, s.tenant)
                    order by rank, tenant limit stretch) entries) seen
            where first_open is null and s.rank is not null
        )
        select rank, tenant, first_open, tenants into from_rank, from_tenant, open_rank, candidates
        from step where first_open is not null;
        exit when not found or line.tenant_limits is null;
        newly_at_limit := array(
            select unnest(candidates) except
            select tenant from unnest(queued.within_tenant_limits(array(
                select (line.name, tenant, null, null, null, null, 1)::queued.tenant_line
                from unnest(candidates) tenant group by tenant), array[line], true)));
        exit when newly_at_limit = '{}';
        at_limit := at_limit || newly_at_limit;
    end loop;
    return open_rank;
end $$;
