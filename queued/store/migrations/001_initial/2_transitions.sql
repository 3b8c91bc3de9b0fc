-- The moves that a job may make. The conditions are in WHEN clauses of AFTER triggers, so a legal
-- move neither calls a function nor locks its row twice.

create function queued.refuse_move() returns trigger language plpgsql as $$
begin
    raise check_violation using message = format(
        'Job %s cannot go from %s to %s.', new.id,
        coalesce(to_jsonb(new) ->> case tg_op when 'INSERT' then 'left_state' end,
                 old.state::text, 'nothing'),
        new.state);
end $$;

create trigger starts_pending after insert on queued.live for each row
    when (new.state <> 'pending') execute function queued.refuse_move();

create trigger moves after update of state on queued.live for each row
    when (not case old.state
        when 'pending' then new.state in ('pending', 'running')
        when 'running' then new.state in ('running', 'pending', 'cancel_requested')
        else new.state = 'cancel_requested'
    end) execute function queued.refuse_move();

-- Set back by hand, a job would keep its claim: it could neither start again nor end.
create function queued.refuse_requeue() returns trigger language plpgsql as $$
begin
    raise check_violation using message = format(
        'Job %s is held by a daemon. Stop it with `queued cancel --force`, then `queued retry` it.',
        new.id);
end $$;

create trigger requeues after update of state on queued.live for each row
    when (old.state = 'running' and new.state = 'pending' and new.claim is not null)
    execute function queued.refuse_requeue();

-- A daemon's jobs are recovered by way of its row.
create function queued.refuse_forgetting() returns trigger language plpgsql
set enable_seqscan = off set jit = off as $$
begin
    if exists (select from queued.live where daemon_id = old.id) then
        raise restrict_violation using message = format(
            'The daemon with pid %s on %s holds jobs. Another deletes its row once it has '
            'recovered them.', old.pid, old.host);
    end if;
    return old;
end $$;

create trigger holds_jobs before delete on queued.daemon for each row
    execute function queued.refuse_forgetting();

create trigger finishes after insert on queued.history for each row
    when (not case new.left_state
        when 'running' then new.state in ('completed', 'failed')
        when 'pending' then new.state = 'cancelled'
        when 'cancel_requested' then new.state in ('completed', 'failed', 'cancelled')
        else false
    end) execute function queued.refuse_move();

create trigger stays_final after update on queued.history for each row
    when (new.state <> old.state) execute function queued.refuse_move();

-- The one place where jobs become final. `ids` must be ascending; the other arrays run beside it,
-- and may be NULL where nothing is to be said (no state means completed). A job whose claim is not
-- the given one is left alone. Returns the ids that were left.
--
-- Statistics often call `live` empty, and then a join with it is planned in quadratic time. So
-- here and elsewhere, rows are found by `id = any(...)` and their values by binary search.
create function queued.archive(
    ids bigint[], claims bigint[], durations_ms real[], results json[],
    states queued.state[] default null, messages text[] default null,
    out refused bigint[], out unblocks boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    moved_ids bigint[];
    keyed queued.ended[];
    children bigint[];
begin
    -- A slice is a flat array. The variable itself would be flattened again for each row.
    with gone as (
        delete from queued.live
        where id = any(ids) and claim is not distinct from claims[width_bucket(id, (select ids[:]))]
        returning *, width_bucket(id, (select ids[:])) as place
    ), moved as (
        insert into queued.history (
            id, created_at, run_at, started_at, finished_at, cancel_requested_at, claim, retry_of,
            percent, state, left_state, priority, attempts, own_max_attempts, max_attempts,
            duration_ms, name, host, owner, unique_key, serial_key, after, cancel_requested_by,
            phase, message, payload, result)
        select id, created_at, run_at, started_at, statement_timestamp(), cancel_requested_at,
            claim, retry_of, percent, coalesce(states[place], 'completed'), state, priority,
            attempts, own_max_attempts, max_attempts, durations_ms[place], name, host, owner,
            unique_key, serial_key, after, cancel_requested_by, phase, messages[place], payload,
            results[place]
        from gone
        returning id, name, state, duration_ms, serial_key, after is not null as child,
            date_part('epoch', started_at - greatest(run_at, created_at)) as waited_s
    ), counted as (
        insert into queued.tally as t
        select date_trunc('minute', statement_timestamp()), name, state,
            coalesce(width_bucket(duration_ms, queued.duration_bounds_ms()), -1),
            pg_backend_pid(), count(*), coalesce(sum(duration_ms::float8), 0),
            greatest(sum(waited_s) * 1000, 0)
        from moved group by 2, 3, 4
        on conflict (period, name, state, bucket, writer) do update set
            jobs = t.jobs + excluded.jobs,
            duration_ms = t.duration_ms + excluded.duration_ms,
            waited_ms = t.waited_ms + excluded.waited_ms
    )
    select array_agg(id),
        array_agg((id, state = 'completed', serial_key)::queued.ended)
            filter (where serial_key is not null),
        array_agg(id) filter (where child)
    into moved_ids, keyed, children from moved;

    refused := '{}';
    if cardinality(moved_ids) is distinct from cardinality(ids) then
        refused := array(select unnest(ids) except select unnest(moved_ids));
    end if;
    if children is not null then
        delete from queued.blocker where child_id = any(children);
    end if;
    if keyed is not null then
        insert into queued.ended select * from unnest(keyed);
    end if;
    -- A statement of its own, to see the blockers of a queued.unblock that the delete waited for.
    unblocks := keyed is not null;
    if exists (select from queued.blocker where parent_id between ids[1] and ids[cardinality(ids)])
    then
        insert into queued.ended (id, completed)
        select parent, coalesce(states[width_bucket(parent, ids)], 'completed') = 'completed'
        from unnest(moved_ids) parent,
            lateral (select from queued.blocker where parent_id = parent limit 1) awaited
        on conflict do nothing;
        unblocks := unblocks or found;
    end if;
end $$;

-- Plain completions, the common case. Gives way quickly to a row that someone holds locked, so
-- that the daemon can go round it with queued.settle.
create function queued.complete(
    ids bigint[], claims bigint[], durations_ms real[], results json[],
    out refused bigint[], out unblocks boolean
) language plpgsql set lock_timeout = '200ms' as $$
begin
    select * into refused, unblocks from queued.archive(ids, claims, durations_ms, results);
end $$;

create function queued.open_gate(run_at timestamptz) returns queued.gate language sql stable
    return case when run_at <= statement_timestamp() then 'ready' else 'scheduled' end::queued.gate;

-- The end of a claim, as the daemon decided it.
create type queued.step as (
    id bigint, claim bigint, state queued.state, outcome text, refund boolean, solo boolean,
    delay_s float8, duration_ms real, message text, result text, error text, diagnostics text,
    phase text, percent float8
);

-- Stores ends of any kind, given in ascending id order. A step without an outcome is a job that
-- never started. Answers for each job with the state that it took, 'busy' (its row is locked; ask
-- again), 'stored' (by an earlier call whose reply was lost) or 'refused' (the claim is over).
create function queued.settle(steps_json json) returns table (job_id bigint, answer text)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    steps queued.step[] := array(
        select s from json_populate_recordset(null::queued.step, steps_json) s);
    ids bigint[] := array(select id from unnest(steps));
    held bigint[];
    cancelling bigint[];
    job bigint;
    place integer;
begin
    select coalesce(array_agg(id), '{}'),
        coalesce(array_agg(id) filter (where state = 'cancel_requested'), '{}')
    into held, cancelling
    from (
        select id, state from queued.live
        where id = any(ids) and claim = steps[width_bucket(id, ids)].claim
        for update skip locked
    ) locked;

    foreach job in array cancelling loop
        place := width_bucket(job, ids);
        if steps[place].state = 'pending' then
            steps[place].state := 'cancelled';
            steps[place].message := 'The job was cancelled.';
        end if;
    end loop;
    -- Only a request can cancel a job, so one that claims to have honoured none has failed.
    for job in select id from unnest(steps) where state = 'cancelled' and id <> all(cancelling) loop
        place := width_bucket(job, ids);
        steps[place].state := 'failed';
        steps[place].message := 'The job failed.';
        steps[place].error := 'The handler stopped as if cancelled, but nobody had asked it to';
        steps[place].diagnostics := steps[place].error;
    end loop;

    insert into queued.attempt
    select l.id, l.claim, l.started_at, statement_timestamp(), l.attempts, s.duration_ms, l.host,
        s.outcome, s.message, s.error, s.diagnostics
    from queued.live l, lateral (select (steps[width_bucket(l.id, ids)]).* offset 0) s
    where l.id = any(held) and s.outcome <> 'completed';

    update queued.permit p set started_by = case
        when steps[width_bucket(p.job_id, ids)].outcome is null then '-infinity'
        else least(started_by, statement_timestamp()) end
    where p.job_id = any(held) and claim = steps[width_bucket(p.job_id, ids)].claim;

    update queued.live l
    set (attempts, phase, percent) = (
        select l.attempts - s.refund::integer, coalesce(s.phase, l.phase),
            coalesce(s.percent, l.percent)
        from (select (steps[width_bucket(l.id, ids)]).*) s)
    where id = any(held) and (
        select s.state <> 'pending' and (s.refund or s.phase is not null or s.percent is not null)
        from (select (steps[width_bucket(l.id, ids)]).*) s);

    update queued.live l
    set (state, daemon_id, claim, ahead, phase, percent, attempts, solo, run_at, gate, started_at,
         message, result) = (
        select s.state, null::bigint, null::bigint, false, null, null::float8,
            l.attempts - s.refund::integer, l.solo or s.solo, due.at, queued.open_gate(due.at),
            (select max(a.started_at) from queued.attempt a where a.job_id = l.id),
            case when s.outcome is null then l.message else s.message end,
            case when s.outcome is null then l.result else s.result::json end
        from (select (steps[width_bucket(l.id, ids)]).* offset 0) s,
            coalesce(statement_timestamp() + make_interval(secs => s.delay_s), l.run_at) due(at))
    where id = any(held) and steps[width_bucket(id, ids)].state = 'pending';
    if found then
        perform queued.wake('');
    end if;

    perform queued.archive(
        array_agg(id), array_agg(claim), array_agg(duration_ms), array_agg(result::json),
        array_agg(state), array_agg(message))
    from (
        select * from unnest(steps)
        where state <> 'pending' and id in (select unnest(held)) order by id
    ) final having count(*) > 0;

    return query
    select s.id, case
        when s.id in (select unnest(held)) then s.state::text
        when (select l.claim from queued.live l where l.id = s.id) = s.claim then 'busy'
        when (select h.claim = s.claim and h.state = 'completed' and s.state = 'completed'
              from queued.history h where h.id = s.id)
          or (select a.outcome = s.outcome from queued.attempt a
              where a.job_id = s.id and a.claim = s.claim) then 'stored'
        else 'refused' end
    from unnest(steps) s;
end $$;
