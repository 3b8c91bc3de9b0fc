-- Claims the next jobs of one queue, by priority and then by arrival: `free` for the slots that
-- are free, and up to `room` in all while they are jobs that may be claimed ahead. `wants_json`
-- must be in name order, so that limited handlers are locked in one order everywhere. The jobs come
-- back as columns, which cost far less than rows on both sides. A NULL token: the epoch is over.
create function queued.claim(
    claimer bigint, claimer_epoch integer, queue text, free integer, room integer, wants_json json,
    out token bigint, out more boolean, out scan_ms float8,
    out for_free_slots bigint[], out ids bigint[], out names text[], out priorities integer[],
    out run_ats float8[], out payloads text[], out details text
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    most_bytes constant integer := 8 * 1024 * 1024;
    most_parent_bytes constant integer := 64 * 1024 * 1024;
    wants queued.want[] := '{}';
    wanted text[] := '{}';
    allowed integer[] := '{}';
    limits integer[] := '{}';
    once boolean[] := '{}';
    want queued.want;
    began timestamptz;
    taken tid[];
    seen integer;
    claimer_host text;
begin
    for want in
        select * from json_populate_recordset(null::queued.want, wants_json) w
        where not exists (select from queued.pause p where p.name in (w.name, queue))
    loop
        wants := wants || want;
        wanted := wanted || want.name;
        limits := limits || want.max_attempts;
        once := once || want.at_most_once;
        allowed := allowed || case when want.max_running is null and want.rate is null
            then want.most else queued.allowance(want) end;
    end loop;

    began := clock_timestamp();
    with candidate as materialized (
        select c.ctid, c.id, c.ahead, c.nth = w.most as last_seen, c.bytes,
            row_number() over line as place, sum(c.bytes) over line as total_bytes
        from unnest(wants) with ordinality w, lateral (
            select *, row_number() over () as nth from (
                select l.ctid, l.id, l.priority, l.bytes,
                    w.may_prefetch and not l.solo and l.own_max_attempts is distinct from 1 as ahead
                from queued.live l
                where l.gate = 'ready' and l.name = w.name
                    and (-l.priority, l.id) > (w.from_rank, w.from_id)
                order by -l.priority, l.id limit allowed[w.ordinality]
                for no key update skip locked
            ) locked
        ) c
        window line as (order by c.priority desc, c.id rows unbounded preceding)
    ), cut as (
        -- Stop after the last job seen of any handler, as its next one may outrank what follows.
        select count(*) as seen, least(
            room, min(place) filter (where last_seen),
            min(place) filter (where total_bytes > most_bytes),
            min(place) filter (where place > free and not ahead) - 1) as place
        from candidate
    )
    select array(select c.ctid from candidate c where c.place <= cut.place),
        array(select c.id from candidate c where c.place <= free and not c.ahead order by 1),
        cut.seen, cut.place <= cut.seen
    into taken, for_free_slots, seen, more from cut;
    scan_ms := date_part('epoch', clock_timestamp() - began) * 1000 - seen * 0.004;

    token := 0;
    if cardinality(taken) = 0 then
        return;
    end if;
    -- The lock makes whoever ends this epoch wait for the claim, and so see its jobs.
    -- A restore or a failover winds sequences back, job ids included, so tokens follow the clock.
    select host, setval('queued.claim_token', greatest(
        nextval('queued.claim_token'), (date_part('epoch', clock_timestamp()) * 1e6)::bigint))
    into claimer_host, token from queued.daemon
    where id = claimer and epoch = claimer_epoch and condemned is null for key share;
    if not found then
        return;
    end if;

    with claimed as (
        update queued.live set
            state = 'running', gate = 'claimed', daemon_id = claimer, claim = token,
            host = claimer_host, started_at = statement_timestamp(), attempts = attempts + 1,
            message = null, result = null, ahead = id <> all(for_free_slots),
            max_attempts = greatest(attempts + 1, coalesce(
                own_max_attempts, limits[array_position(wanted, name)])),
            at_most_once = once[array_position(wanted, name)]
        where ctid = any(taken)
        returning id, name, priority, attempts, max_attempts, run_at, owner, payload, after, bytes,
            own_max_attempts, solo
    )
    select array_agg(id), array_agg(name), array_agg(priority),
        array_agg(date_part('epoch', run_at)), array_agg(payload::text),
        '[' || string_agg(case
            when attempts = 1 and not solo and num_nonnulls(own_max_attempts, owner, after) = 0
            then 'null' else json_build_object(
                'attempt', attempts, 'max_attempts', max_attempts, 'owner', owner, 'isolated', solo,
                'parents', case when bytes > most_parent_bytes then 'null' when after is not null
                    then (select json_object_agg(parent, (select h.result from queued.history h
                                                          where h.id = parent))::text
                          from unnest(after) parent) end)::text end, ',') || ']'
    into ids, names, priorities, run_ats, payloads, details
    from (select * from claimed order by priority desc, id) in_order;

    for want in select * from unnest(wants) w where w.rate is not null loop
        with issued as (
            insert into queued.permit (job_id, claim, name)
            select job, token, want.name from unnest(ids, names) c(job, name)
            where c.name = want.name
            returning 1
        )
        update queued.throttle set permits = permits + (select count(*) from issued)
        where name = want.name and want.name = any(names);
    end loop;
end $$;
