-- Chooses the jobs to claim when tenants take turns, or have limits.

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
            and tenant not in (select p.name from queued.paused('tenant') p))
    into horizon, heads from complete;
end $$;

-- Finds the tenants that come after `last_served` and may start a job, in lines of one priority.
-- It goes round until it has enough for a claim of `room` jobs. `is_whole` says that it saw all.
create function queued.sweep_tenants(
    lines queued.line[], last_served text, room integer,
    out heads queued.tenant_line[], out tenants integer, out is_whole boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    max_heads constant integer := 20000;  -- This keeps a claim to about a tenth of a second.
    origin constant text := coalesce(last_served || chr(1), '');
    start text := origin;
    stop text;
    steps integer := 1.25 * room / cardinality(lines) + 1;
    part record;
begin
    tenants := 0;
    loop
        part := queued.tenant_heads(lines, start, stop, steps);
        part.heads := queued.within_tenant_limits(part.heads, lines);
        heads := heads || part.heads;
        tenants := tenants + (select count(distinct tenant) from unnest(part.heads));
        is_whole := part.horizon is null and (stop is not null or origin = '');
        exit when is_whole or 2 * tenants >= room or cardinality(heads) >= max_heads;
        if part.horizon is null then
            start := '';
            stop := origin;
        else
            start := part.horizon || chr(1);
            steps := least(2 * steps, max_heads / cardinality(lines) + 2);
        end if;
    end loop;
end $$;

-- Reads up to `turns` jobs of each tenant, oldest first, and returns them turn by turn as columns.
-- `more` says that these lines may have other jobs that could start.
--
-- A tenant's next jobs are often in a few of its lines. So its lines are put in the order in which
-- they begin, and `used` grows until enough jobs come before the beginning of that line.
create function queued.read_turns(
    heads queued.tenant_line[], line_rank integer, turns integer, room integer,
    out chosen tid[], out ids bigint[], out sizes integer[], out prefetchable boolean[],
    out names text[], out tenants text[], out more boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    with recursive share as (
        select row_number() over (rows unbounded preceding)::integer as place, * from (
            select array_agg(h) as lines, least(2, turns, count(*))::integer as used,
                least(turns, count(*)) <= 2 as is_final
            from (select h, has_wrapped, tenant from unnest(heads) h
                  order by has_wrapped, tenant, due_at, id) sorted
            group by has_wrapped, tenant order by has_wrapped, tenant) by_tenant
        union all
        select place, lines, next, next = used or next >= least(turns, cardinality(lines))
        from share, lateral (
            select case when count(*) = turns then used else least(turns, cardinality(lines),
                greatest(2 * used, (used - 1) * turns / (count(*) + 1) + 2))::integer end as next
            from (
                select from unnest(lines[:used - 1]) l, lateral (
                    select from queued.pending
                    where wait_state = 'ready' and name = l.name and rank = line_rank
                        and tenant = l.tenant and (due_at, id) >= (l.due_at, l.id)
                        and (due_at, id) < ((lines[used]).due_at, (lines[used]).id)
                        and due_at <= (lines[used]).due_at
                    order by due_at, id limit least(turns, l.allowance)) p
                limit turns) before) counted
        where not is_final
    ), line as materialized (
        -- The later a tenant's line begins, the fewer of that tenant's next jobs it is likely to hold.
        select (l).*, place, least((l).allowance, turns - nth + 1, turns / nth + 10) as wanted,
            last_id, coalesce(last_due_at, 'infinity') as last_due_at
        from (
            select place, unnest(lines[:used]) as l, generate_series(1, used) as nth,
                case when used < cardinality(lines) then (lines[used]).id end as last_id,
                case when used < cardinality(lines) then (lines[used]).due_at end as last_due_at
            from share where is_final) used_lines
    ), job as materialized (
        select p.ctid, p.id, p.bytes, p.may_prefetch and l.may_prefetch as may_prefetch, place,
            l.name, l.tenant,
            p.number = wanted and wanted < allowance or p.id = last_id as ends_read,
            row_number() over (
                partition by place order by p.due_at, p.id rows unbounded preceding) as turn
        from line l, lateral (
            select *, row_number() over (rows unbounded preceding) as number from (
                select ctid, id, bytes, may_prefetch, due_at from queued.pending p
                where wait_state = 'ready' and name = l.name and rank = line_rank
                    and tenant = l.tenant and (due_at, id) >= (l.due_at, l.id)
                    and due_at <= last_due_at and (xmax = 0
                    or (select true from queued.pending where ctid = p.ctid for update skip locked))
                order by due_at, id limit wanted) unlocked) p
        where last_id is null or (p.due_at, p.id) <= (last_due_at, last_id)
    ), known as (
        -- After the end of a read, that tenant's next job is unknown, so all tenants stop there.
        select least(turns, min(turn)) as last_turn from job where ends_read or turn > turns
    )
    select array_agg(ctid), array_agg(id), array_agg(bytes), array_agg(may_prefetch),
        array_agg(name), array_agg(tenant),
        count(*) = room or exists (select from job where ends_read or turn > turns)
            or exists (select from line where last_id is not null)
    into chosen, ids, sizes, prefetchable, names, tenants, more from (
        select * from job where turn <= (select last_turn from known)
        order by turn, place limit room) in_order;
end $$;

-- The next jobs of lines that all begin at one priority, with tenants taking turns.
--
-- `cursors` has the tenant that was served last, for each priority and set of limited handlers that
-- can start a job. With a single cursor, other jobs would move it while a handler is at its limit,
-- and the same tenant could come first each time that the handler has room again.
create function queued.turns_at_rank(
    lines queued.line[], room integer, cursors jsonb,
    out chosen tid[], out ids bigint[], out sizes integer[], out prefetchable boolean[],
    out tenants text[], out cursor_key text, out more boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = off as $$
declare
    limited constant text[] := array(
        select name from unnest(lines) where limits is not null order by 1);
    sweep record;
    names text[];
    count integer;
begin
    cursor_key := lines[1].rank || limited::text;
    sweep := queued.sweep_tenants(lines, coalesce(cursors ->> cursor_key, cursors ->> ''), room);
    more := false;
    if sweep.tenants = 0 then
        return;
    end if;
    select * into chosen, ids, sizes, prefetchable, names, tenants, more from queued.read_turns(
        sweep.heads, lines[1].rank,
        case when sweep.is_whole then (room - 1) / sweep.tenants + 1 else 1 end, room);
    more := more or not sweep.is_whole;
    if limited <> '{}' then  -- End before the first job that is over its handler's limit.
        select min(place) - 1 into count from (
            select place, name, row_number() over (partition by name order by place) as nth
            from unnest(names) with ordinality j(name, place)
        ) numbered join unnest(lines) l using (name) where nth > reach;
        if count is not null then
            select chosen[:count], ids[:count], sizes[:count], prefetchable[:count], true
            into chosen, ids, sizes, prefetchable, more;
        end if;
    end if;
end $$;

-- As next_in_line, but within a priority tenants take turns. `in_order` has the chosen jobs' ids,
-- and `last_served` the key and the value of the cursor that has moved.
create function queued.next_in_turn(
    lines queued.line[], free integer, room integer, cursors jsonb, is_limited boolean,
    out chosen tid[], out for_free_slots bigint[], out more boolean,
    out in_order bigint[], out last_served text[]
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    ranks_left integer := 64;  -- Each priority costs a few statements.
    top integer;
    part record;
    sizes integer[];
    prefetchable boolean[];
    earlier integer;
    count integer := 0;
begin
    chosen := '{}';
    loop
        top := (select min(rank) from unnest(lines));
        part := queued.turns_at_rank(
            array(select l from unnest(lines) l where rank = top), room - count, cursors);
        more := part.more;
        if part.chosen is not null then
            earlier := count;
            ranks_left := ranks_left - 1;
            chosen := chosen || part.chosen;
            in_order := in_order || part.ids;
            sizes := sizes || part.sizes;
            prefetchable := prefetchable || part.prefetchable;
            count := queued.claim_length(prefetchable, sizes, free);
            more := more or count < cardinality(chosen);
            if count > earlier then
                last_served := array[part.cursor_key, part.tenants[count - earlier]];
            end if;
        end if;
        exit when more;
        for n in 1 .. cardinality(lines) loop
            if lines[n].rank = top then
                lines[n].rank := queued.next_rank(lines[n]);
            end if;
        end loop;
        lines := array(select l from unnest(lines) l where rank is not null);
        exit when cardinality(lines) = 0;
        -- Allowances do not count what this claim has chosen, so limits keep it to one priority.
        more := ranks_left = 0 or is_limited and count > 0;
        exit when more;
    end loop;
    chosen := chosen[:count];
    for_free_slots := array(
        select id from unnest(in_order[:least(free, count)], prefetchable[:least(free, count)])
            j(id, may_prefetch) where not may_prefetch);
end $$;
