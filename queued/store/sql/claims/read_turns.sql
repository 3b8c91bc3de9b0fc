-- Reads up to `turns` jobs of each tenant, oldest first, and returns them turn by turn as columns.
-- `more` says that these lines may have other jobs that could start.
create function queued.read_turns(
    heads queued.tenant_line[], line_rank integer, turns integer, room integer,
    out chosen tid[], out ids bigint[], out sizes integer[], out prefetchable boolean[],
    out head_numbers integer[], out more boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    with line as materialized (
        -- The later a tenant's line begins, the fewer of that tenant's next jobs it is likely to hold.
        select *, least(allowance, turns - nth + 1, turns / nth + 10) as wanted from (
            select *, dense_rank() over (order by has_wrapped, tenant)::integer as place,
                row_number() over (partition by has_wrapped, tenant order by due_at, id) as nth
            from unnest(heads) with ordinality) h
    ), job as materialized (
        select p.ctid, p.id, p.bytes, p.may_prefetch and l.may_prefetch as may_prefetch, place,
            ordinality::integer as head_number, p.number = wanted and wanted < allowance as ends_read,
            row_number() over (partition by place order by p.due_at, p.id) as turn
        from line l, lateral (
            select *, row_number() over () as number from (
                select ctid, id, bytes, may_prefetch, due_at from queued.pending p
                where wait_state = 'ready' and name = l.name and rank = line_rank
                    and tenant = l.tenant and (due_at, id) >= (l.due_at, l.id) and (xmax = 0
                    or (select true from queued.pending where ctid = p.ctid for update skip locked))
                order by due_at, id limit wanted) unlocked) p
        where wanted > 0
    ), known as (
        -- After the end of a read, that tenant's next job is unknown, so all tenants stop there.
        select least(turns, min(turn)) as last_turn from job where ends_read or turn > turns
    )
    select array_agg(ctid), array_agg(id), array_agg(bytes), array_agg(may_prefetch),
        array_agg(head_number),
        count(*) = room or exists (select from job where ends_read or turn > turns)
            or exists (select from line where wanted <= 0)
    into chosen, ids, sizes, prefetchable, head_numbers, more from (
        select * from job where turn <= (select last_turn from known)
        order by turn, place limit room) in_order;
end $$;
