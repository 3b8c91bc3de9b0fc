-- Claims the next jobs of one queue. `quotas` must be in name order, so that limited handlers are
-- locked in one order everywhere. A NULL token says that the daemon's epoch is over. With
-- `wants_heads`, it also returns where each line began, for a later claim to resume from.
-- `cursors` and `last_served` carry the tenants' turns from one claim to the next.
create function queued.claim(
    claimer bigint, claimer_epoch integer, queue text, free integer, room integer, quotas json,
    wants_heads boolean, cursors jsonb,
    out token bigint, out more boolean, out scan_ms float8, out heads text,
    out for_free_slots bigint[], out ids bigint[], out names text[], out run_ats float8[],
    out payloads text, out details text, out last_served text[]
) language plpgsql as $$
declare
    ready record := queued.ready_lines(queue, room, quotas);
    lines queued.line[] := ready.lines;
    chosen tid[];
    taken record;
    in_order bigint[];
    claimer_host text;
begin
    token := 0;
    more := false;
    scan_ms := ready.scan_ms;
    if lines is null then
        return;
    end if;
    if ready.has_tenants then
        scan_ms := 0;  -- Turns go round all tenants, so there is no one place to resume from.
        select * into chosen, for_free_slots, more, in_order, last_served
        from queued.next_in_turn(lines, free, room, cursors, ready.is_limited);
    else
        if wants_heads then
            select json_object_agg(name, json_build_array(rank, due_at, id)) into heads
            from unnest(lines);
        end if;
        if cardinality(lines) > 1 then
            lines := queued.narrow_lines(lines, room);
        end if;
        select * into chosen, for_free_slots, more from queued.next_in_line(lines, free, room);
    end if;
    if coalesce(cardinality(chosen), 0) = 0 then
        return;
    end if;
    -- The lock makes whoever ends this epoch wait for the claim, and so see its jobs.
    -- A restore or a failover winds sequences back, job ids included, so tokens follow the clock.
    select host, setval('queued.claim_token', greatest(
        nextval('queued.claim_token'), (date_part('epoch', clock_timestamp()) * 1e6)::bigint))
    into claimer_host, token from queued.daemon
    where id = claimer and epoch = claimer_epoch and condemned is null for key share;
    if found then
        taken := queued.take(chosen, in_order, lines, for_free_slots, token, claimer, claimer_host);
        ids := taken.ids;
        names := taken.names;
        run_ats := taken.run_ats;
        payloads := taken.payloads;
        details := taken.details;
        more := more or cardinality(ids) < cardinality(chosen);  -- Others had locked some.
    end if;
end $$;
