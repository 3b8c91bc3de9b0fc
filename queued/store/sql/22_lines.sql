-- Chooses the jobs to claim when no tenants take turns.

-- The place of the `position`th job of a line. `weight` jobs lie after its mark before, up to this.
create type queued.line_mark as (
    name text collate "C", rank integer, due_at timestamptz, id bigint, position integer,
    weight integer, reach integer
);

-- The lines of the ready jobs that were enqueued with this queue, each with its handler.
create function queued.routed_lines(queue text) returns text language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_sort = off as $$
declare
    prefix constant text collate "C" := queued.line_of('', queue);
    line text collate "C" := prefix;
    lines text[];
begin
    loop
        line := (select name from queued.pending where wait_state = 'ready' and name > line
                 and name < left(prefix, -1) || chr(32) order by name limit 1);
        exit when line is null;
        lines := lines || line;
    end loop;
    return case when lines is not null then
        (select json_object_agg(name, queued.handler_of(name)) from unnest(lines) name) end;
end $$;

-- The lines that have a job to give, each at its first job that no other transaction has locked,
-- and with the most that its limits allow. `scan_ms` is how long finding those jobs took.
-- `has_tenants` says that tenants have to take turns, or have limits.
create function queued.ready_lines(
    queue text, room integer, quotas json, out lines queued.line[], out scan_ms float8,
    out is_limited boolean, out has_tenants boolean, out is_divided boolean,
    out has_shared_limit boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_sort = off as $$
declare
    began timestamptz := clock_timestamp();
begin
    select array_agg((q.name, q.may_prefetch, q.max_attempts, q.at_most_once, q.limits,
            q.tenant_limits, head.rank, head.due_at, head.id, room, q.on_failure, q.shared_limit
        )::queued.line),
        bool_or(q.limits is not null or q.tenant_limits is not null),
        bool_or(q.tenant_limits is not null or is_shared), bool_or(q.shared_limit is not null)
    into lines, is_limited, has_tenants, has_shared_limit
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
    where queued.handler_of(q.name) <> all(array(select name from queued.paused('handler')))
        and (q.shared_limit = any(array(select name from queued.paused('limit')))) is not true
        and not exists (select from queued.paused('queue') where name = queue)
        -- Expired jobs at the head of a line must not fill the claim, unless tenants take turns.
        and (is_shared or (head.expires_at <= statement_timestamp()) is not true);
    scan_ms := date_part('epoch', clock_timestamp() - began) * 1000;
    if is_limited then
        select * into lines, is_divided from queued.within_limits(lines);
    end if;
end $$;

-- Cuts each line's reach to little more than its share of the next `room` jobs of all lines.
--
-- Reading `room` jobs of every line would cost as many times too much as there are lines. So this
-- steps along the lines in strides, noting only where each stride ends. Once the marks account for
-- `room` jobs, a line that is past that point needs no more steps. The strides of one round add up
-- to `room` at most, and a few rounds do for any mix of handlers, run lengths and priorities.
create function queued.narrow_lines(lines queued.line[], room integer) returns queued.line[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    marks queued.line_mark[] := array(
        select (name, rank, due_at, id, 1, 1, reach)::queued.line_mark from unnest(lines));
    open queued.line_mark[] := marks;
    reaches queued.line_mark[];
    last queued.line_mark;
    stride integer;
begin
    loop
        select name, rank, due_at, id into last from (
            select *, sum(weight) over (order by rank, due_at, id) as jobs from unnest(marks)
        ) counted where jobs >= room limit 1;
        open := array(select m from unnest(open) m
                      where last.id is null or (rank, due_at, id) <= (last.rank, last.due_at, last.id));
        exit when cardinality(open) = 0;
        stride := least(room / cardinality(open) + 1, 2 * stride);
        reaches := reaches || array(
            select (name, null, null, null, null, null, least(position + stride - 1, reach))
                ::queued.line_mark from unnest(open));
        open := array(
            select (m.name, p.rank, p.due_at, p.id, position + stride, stride, reach)::queued.line_mark
            from unnest(open) m, lateral (
                select rank, due_at, id from queued.pending
                where wait_state = 'ready' and name = m.name
                    and (rank, tenant, due_at, id) >= (m.rank, '', m.due_at, m.id)
                order by rank, tenant, due_at, id offset stride limit 1) p
            where position + stride <= reach);
        marks := marks || open;
    end loop;
    return array(
        select (name, may_prefetch, max_attempts, at_most_once, limits, tenant_limits, rank, due_at,
            id, needed, on_failure, shared_limit)::queued.line
        from unnest(lines) full join (
            select name, max(reach) as needed from unnest(reaches) group by name) r using (name)
        where needed is not null or name is null);  -- A full join cannot be a nested loop.
end $$;

-- How many of the next jobs one claim takes: `free` for the free slots, then more while they may be
-- prefetched, and no more once they fill a reply.
create function queued.claim_length(prefetchable boolean[], sizes integer[], free integer)
returns integer language plpgsql immutable set plan_cache_mode = force_generic_plan as $$
declare
    max_bytes constant integer := 6 * 1024 * 1024;
    count integer := least(cardinality(sizes), array_position(prefetchable, false, free + 1) - 1);
begin
    if count > 1 and (select sum(size) from (select unnest(sizes) as size) s) > max_bytes then
        select least(count, min(place)) into count from (
            select place, sum(size) over (order by place) as bytes
            from unnest(sizes) with ordinality s(size, place)
        ) running where bytes > max_bytes;
    end if;
    return count;
end $$;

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
