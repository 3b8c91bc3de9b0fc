-- Skips along each line from tenant to tenant, beginning at `start`, for at most `steps` tenants
-- and staying before `stop`. It leaves out paused tenants. The answer is complete up to the tenant
-- `horizon`, which is NULL if every line came to its end.
create function queued.tenant_heads(
    lines queued.line[], start text, stop text, steps integer,
    out heads queued.tenant_line[], out horizon text
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_sort = off as $$
begin
    with recursive step as (
        select name, rank, may_prefetch, reach, 0 as number, null::text collate "C" as tenant,
            due_at, id, start collate "C" as next
        from unnest(lines)
        union all
        -- No text sorts between a tenant and that tenant followed by chr(1).
        select s.name, s.rank, s.may_prefetch, s.reach, number + 1, head.*, head.tenant || chr(1)
        from step s, lateral (
            select tenant, due_at, id from queued.pending p
            where wait_state = 'ready' and name = s.name and rank = s.rank and tenant >= s.next
                and (xmax = 0
                    or (select true from queued.pending where ctid = p.ctid for update skip locked))
            order by tenant, due_at, id limit 1) head
        where number < steps and (stop is null or head.tenant < stop)
    ), complete as (
        select min(tenant) as up_to from step where number = steps
    )
    select up_to, array(
        select (name, tenant, stop is not null, due_at, id, may_prefetch, reach)::queued.tenant_line
        from step where number > 0 and (up_to is null or tenant <= up_to)
            and tenant not in (select p.name from queued.pause p where kind = 'tenant'))
    into horizon, heads from complete;
end $$;
