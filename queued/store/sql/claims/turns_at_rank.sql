-- The next jobs of lines that all begin at one priority, with tenants taking turns.
--
-- `cursors` has the tenant that was served last, for each priority and set of limited handlers that
-- can start a job. With a single cursor, other jobs would move it while a handler is at its limit,
-- and the same tenant could come first each time that the handler has room again.
create function queued.turns_at_rank(
    lines queued.line[], room integer, cursors jsonb,
    out chosen tid[], out ids bigint[], out sizes integer[], out prefetchable boolean[],
    out head_numbers integer[], out heads queued.tenant_line[], out cursor_key text, out more boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = off as $$
declare
    limited constant text[] := array(
        select name from unnest(lines) where max_running is not null or rate is not null order by 1);
    sweep record;
    count integer;
begin
    cursor_key := lines[1].rank || limited::text;
    sweep := queued.sweep_tenants(lines, coalesce(cursors ->> cursor_key, cursors ->> ''), room);
    more := false;
    if sweep.tenants = 0 then
        return;
    end if;
    heads := sweep.heads;
    select * into chosen, ids, sizes, prefetchable, head_numbers, more from queued.read_turns(
        heads, lines[1].rank, case when sweep.is_whole then (room - 1) / sweep.tenants + 1 else 1 end,
        room);
    more := more or not sweep.is_whole;
    if limited <> '{}' then  -- End before the first job that is over its handler's limit.
        select min(place) - 1 into count from (
            select place, name, row_number() over (partition by name order by place) as nth
            from unnest(head_numbers) with ordinality j(ordinality, place)
            join unnest(heads) with ordinality h using (ordinality)
        ) numbered join unnest(lines) l using (name) where nth > reach;
        if count is not null then
            select chosen[:count], ids[:count], sizes[:count], prefetchable[:count],
                head_numbers[:count], true
            into chosen, ids, sizes, prefetchable, head_numbers, more;
        end if;
    end if;
end $$;
