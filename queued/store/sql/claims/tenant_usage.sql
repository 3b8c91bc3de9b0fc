-- What these tenants have used of a handler's limits per tenant. A job whose start is not dated
-- yet counts as a start. It is stable, so that one snapshot sees such a job in exactly one table.
create function queued.tenant_usage(handler text, tenants text[], window_s float8)
returns table (tenant text, running bigint, started bigint) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return query
    select used.tenant, sum(used.running)::bigint, sum(used.started)::bigint from (
        select coalesce((select j.tenant from queued.job j where j.id = held.id), '') as tenant,
            1 as running, 0 as started
        from (select unnest(ids) as id from queued.claimed where name = handler) held
        union all
        select coalesce((select j.tenant from queued.job j where j.id = held.id), ''), 0, 1
        from (select unnest(undated) as id from queued.claimed where name = handler) held
        where window_s is not null
        union all
        select wanted, 0, (
            select coalesce(sum(starts), 0) from queued.tenant_permit p
            where p.tenant = wanted and name = handler
                and started_by >= statement_timestamp() - make_interval(secs => window_s))
        from unnest(tenants) wanted where window_s is not null
    ) used group by used.tenant;
end $$;
