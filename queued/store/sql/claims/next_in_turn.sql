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
                last_served := array[
                    part.cursor_key, (part.heads[part.head_numbers[count - earlier]]).tenant];
            end if;
        end if;
        exit when more;
        for n in 1 .. cardinality(lines) loop
            if lines[n].rank = top then
                lines[n].rank := (
                    select rank from queued.pending
                    where wait_state = 'ready' and name = lines[n].name and rank > top
                    order by rank limit 1);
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
