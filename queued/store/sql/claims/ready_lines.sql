-- The lines that have a job to give, each at its first job that no other transaction has locked,
-- and with the most that its limits allow. `scan_ms` is how long finding those jobs took.
-- `has_tenants` says that tenants have to take turns, or have limits.
create function queued.ready_lines(
    queue text, room integer, quotas json, out lines queued.line[], out scan_ms float8,
    out is_limited boolean, out has_tenants boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_sort = off as $$
declare
    began timestamptz := clock_timestamp();
begin
    select array_agg((q.name, q.may_prefetch, q.max_attempts, q.at_most_once, q.max_running, q.rate,
            q.rate_window_s, q.tenant_max_running, q.tenant_rate, q.tenant_rate_window_s,
            head.rank, head.due_at, head.id, room, q.on_failure)::queued.line),
        bool_or(coalesce(q.max_running, q.rate, q.tenant_max_running, q.tenant_rate) is not null),
        bool_or(coalesce(q.tenant_max_running, q.tenant_rate) is not null or is_shared)
    into lines, is_limited, has_tenants
    from json_populate_recordset(null::queued.line, quotas) q, lateral (
        select rank, due_at, id, expires_at from queued.pending p
        where wait_state = 'ready' and p.name = q.name and (rank, tenant, due_at, id) >= (
            coalesce(q.rank, -2147483647), '', coalesce(q.due_at, '-infinity'), coalesce(q.id, 0))
        order by rank, tenant, due_at, id limit 1 for update skip locked
    ) head, lateral (
        select (select true from queued.pending p
                where wait_state = 'ready' and tenant <> '' and p.name = q.name
                order by due_at desc limit 1) is not null as is_shared offset 0
    ) tenants
    where q.name <> all(array(select name from queued.pause where kind = 'handler'))
        and not exists (select from queued.pause where kind = 'queue' and name = queue)
        -- Expired jobs at the head of a line must not fill the claim, unless tenants take turns.
        and (is_shared or (head.expires_at <= statement_timestamp()) is not true);
    scan_ms := date_part('epoch', clock_timestamp() - began) * 1000;
    if is_limited then
        for n in 1 .. cardinality(lines) loop
            if coalesce(lines[n].max_running, lines[n].rate, lines[n].tenant_max_running,
                lines[n].tenant_rate) is not null
            then
                lines[n].reach := queued.allowance(lines[n]);
            end if;
        end loop;
        lines := (select array_agg(l) from unnest(lines) l where l.reach > 0);
    end if;
end $$;
