-- Chooses the rows of `pending` to claim, by priority and then by place in line: `free` for the
-- free slots, and up to `room` in all while they may be prefetched.
create function queued.next_in_line(
    lines queued.line[], free integer, room integer,
    out chosen tid[], out for_free_slots bigint[], out more boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    prefetchable boolean[];
    sizes integer[];
    count integer;
begin
    select array_agg(ctid), array_agg(may_prefetch), array_agg(bytes),
        array_agg(id) filter (where not may_prefetch)
    into chosen, prefetchable, sizes, for_free_slots from (
        select p.ctid, p.id, p.bytes, p.may_prefetch and l.may_prefetch as may_prefetch
        from unnest(lines) l, lateral (
            select ctid, id, bytes, may_prefetch, rank, tenant, due_at from queued.pending
            where wait_state = 'ready' and name = l.name
                and (rank, tenant, due_at, id) >= (l.rank, '', l.due_at, l.id)
            order by rank, tenant, due_at, id limit l.reach
        ) p
        where p.tenant = ''  -- A tenant's job may have come since ready_lines looked.
        order by p.rank, p.due_at, p.id limit room
    ) in_order;
    count := queued.claim_length(prefetchable, sizes, free);
    more := count < cardinality(chosen) or count = room;
    chosen := chosen[:count];
    for_free_slots := coalesce(for_free_slots[:free], '{}');
end $$;
