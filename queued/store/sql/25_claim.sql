-- Claims jobs for a daemon.

-- The fields of JobRecord that a plain job leaves at their defaults, as a JSON object.
create function queued.job_details(
    job_id bigint, max_attempts integer, handler_max_attempts integer, owner text,
    parents bigint[], bytes integer, has_state boolean, meta jsonb, tenant text, group_key text
) returns text language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    state queued.job_state;
    results text;
    failed_parents bigint[];
    has_steps boolean;
    expires_in_s float8;
    fits boolean := bytes <= 64 * 1024 * 1024;
begin
    if has_state then
        select * into state from queued.job_state where id = job_id;
        has_steps := (select true from queued.step s where s.job_id = job_details.job_id limit 1);
        select date_part('epoch', expires_at - statement_timestamp()) into expires_in_s
        from queued.job where id = job_id and has_steps is null;
    end if;
    if parents is not null then
        select json_object_agg(id, result order by place) filter (where p.state = 'completed' and fits),
            array_agg(id order by place) filter (where p.state is distinct from 'completed')
        into results, failed_parents from queued.parents(parents) p;
    end if;
    if not fits then
        results := 'null';
    end if;
    return json_strip_nulls(json_build_object(
        'attempt', state.attempts + 1, 'isolated', state.isolated, 'owner', owner,
        'parents', results, 'meta', meta,
        'start_by', expires_in_s,  -- The daemon adds the time on its own clock.
        'tenant', tenant, 'group_key', group_key, 'failed_parents', failed_parents,
        'has_steps', has_steps,
        'max_attempts', greatest(state.attempts + 1, coalesce(max_attempts, handler_max_attempts))));
end $$;

-- Moves the chosen jobs from `pending` to `claimed`, and returns them in order as columns, which
-- cost far less than rows on both sides. No JSON text can hold the payloads' separator.
-- A large payload is left empty. The daemon reads those as rows, which need no large buffer.
-- The order is that of the ids `in_order`, or without them by priority and place in line.
create function queued.take(
    chosen tid[], in_order bigint[], lines queued.line[], started bigint[], token bigint,
    daemon bigint, host text, queue text,
    out ids bigint[], out names text[], out run_ats float8[], out payloads text, out details text
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '1s' as $$
declare
    line_names text[] collate "C" := array(select name from unnest(lines));
    sorted_ids bigint[];
    places integer[];
begin
    if in_order is not null then
        select array_agg(id), array_agg(place) into sorted_ids, places from (
            select * from unnest(in_order) with ordinality j(id, place) order by id) sorted;
    end if;
    with taken as (
        -- A row with no xmax has never been locked, so it is spared the lock that finds that out.
        delete from queued.pending p where ctid = any(chosen) and (xmax = 0
            or (select true from queued.pending where ctid = p.ctid for update skip locked))
            and (expires_at <= statement_timestamp()) is not true
        returning id, name, rank, due_at, bytes, has_state
    ), held as (
        insert into queued.claimed (token, daemon_id, started_at, mean_wait_ms, max_attempts,
            at_most_once, name, host, queue, ids, started, undated, rated, tenant_rated, on_failure,
            shared_limit)
        select token, daemon, statement_timestamp(),
            (date_part('epoch', statement_timestamp()) - due_s) * 1000, (line).max_attempts,
            (line).at_most_once, handler, host, queue, job_ids, started,
            case when cardinality(rated || tenant_rated) > 0 then job_ids end, rated, tenant_rated,
            (line).on_failure, (line).shared_limit
        from (
            select queued.handler_of(name) as handler, array_agg(id) as job_ids,
                lines[array_position(line_names, min(name))] as line,
                avg(date_part('epoch', least(due_at, statement_timestamp()))) as due_s
            from taken group by 1
        ) grouped, lateral (
            select array(select name from unnest((line).limits) where rate is not null),
                array(select name from unnest((line).tenant_limits) where rate is not null) offset 0
        ) rates(rated, tenant_rated)
        returning rated, cardinality(undated) as permits
    ), counted as (
        update queued.throttle t set permits = t.permits + used.permits
        from (select unnest(rated) as name, sum(permits) as permits from held group by 1) used
        where t.name = used.name
    )
    select array_agg(t.id), array_agg(queued.handler_of(t.name)),
        array_agg(date_part('epoch', run_at)),
        string_agg(case when payload_bytes <= 2000 then payload::text else '' end, chr(31)),
        string_agg(case
            when has_state or after is not null then queued.job_details(t.id, max_attempts,
                lines[array_position(line_names, t.name)].max_attempts, owner, after, bytes,
                has_state, meta, j.tenant, group_key)
            when owner is null and max_attempts is null and meta is null and group_key is null
                then coalesce('{"tenant":' || to_json(j.tenant)::text || '}', 'null')
            else json_build_object('owner', owner, 'max_attempts', max_attempts, 'meta', meta,
                'tenant', j.tenant, 'group_key', group_key)::text
            end, ',')
    into ids, names, run_ats, payloads, details
    from (select * from taken order by coalesce(  -- Slices are flat, as in remove_claimed.
            (select places[:])[width_bucket(id, (select sorted_ids[:]))], rank), due_at, id) t,
        lateral (select run_at, payload, payload_bytes, owner, max_attempts, after, meta, tenant,
                     group_key from queued.job where id = t.id offset 0) j;
end $$;

-- Claims the next jobs of one queue. A NULL token says that the daemon's epoch is over.
-- `routed` has the lines that enqueues have sent to this queue, for the next claim's `quotas`. With
-- `wants_heads`, it also returns where each line began, for a later claim to resume from.
-- `cursors` and `last_served` carry the tenants' turns from one claim to the next.
create function queued.claim(
    claimer bigint, claimer_epoch integer, queue text, free integer, room integer, quotas json,
    wants_heads boolean, cursors jsonb,
    out token bigint, out more boolean, out scan_ms float8, out heads text,
    out for_free_slots bigint[], out ids bigint[], out names text[], out run_ats float8[],
    out payloads text, out details text, out last_served text[], out routed text,
    out has_rivals boolean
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
    has_rivals := (ready.is_divided or ready.has_shared_limit) is true;
    routed := queued.routed_lines(queue);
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
        taken := queued.take(
            chosen, in_order, lines, for_free_slots, token, claimer, claimer_host, queue);
        ids := taken.ids;
        names := taken.names;
        run_ats := taken.run_ats;
        payloads := taken.payloads;
        details := taken.details;
        more := more or ready.is_divided is true
            or cardinality(ids) < cardinality(chosen);  -- Others had locked some.
    end if;
end $$;
