-- Lowers each allowance to what its tenant has left, and drops those with nothing left. The caller
-- holds the turns of the limited handlers.
create function queued.within_tenant_limits(heads queued.tenant_line[], lines queued.line[])
returns queued.tenant_line[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = off as $$
declare
    line queued.line;
begin
    foreach line in array lines loop
        continue when line.tenant_max_running is null and line.tenant_rate is null;
        heads := array(
            select (name, h.tenant, has_wrapped, due_at, id, may_prefetch, remaining)
                ::queued.tenant_line
            from (
                select h.*, case when name <> line.name then allowance else least(allowance,
                    line.tenant_max_running - coalesce(running, 0),
                    line.tenant_rate - coalesce(started, 0)) end as remaining
                from unnest(heads) h left join queued.tenant_usage(
                    line.name, array(select tenant from unnest(heads) where name = line.name),
                    line.tenant_rate_window_s) used on used.tenant = h.tenant
            ) h where remaining > 0);
    end loop;
    return heads;
end $$;
