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
