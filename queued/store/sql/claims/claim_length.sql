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
