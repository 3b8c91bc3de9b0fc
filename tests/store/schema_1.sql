-- Schema version 1 as it was released, for the tests of upgrades. Never edit it.
begin;
set local lock_timeout = '1s';
do $$ begin if to_regnamespace('"queued"') is null then create schema "queued"; end if; end $$;
create table queued.migration (
    version integer primary key, applied_at timestamptz not null default now());
-- A job that is not final is a row of `live`. Finishing moves it to `history`, so the table that
-- daemons search stays as small as the backlog. Users read both through the view `jobs`.

create type queued.state as enum
    ('pending', 'running', 'cancel_requested', 'completed', 'failed', 'cancelled');

-- Where a live job stands. Claims read only 'ready', so they never step over a job that waits.
create type queued.gate as enum (
    'unchecked',  -- has `after` or a serial key, which queued.unblock has yet to look at
    'after',      -- waits for the jobs in `blocker`
    'key',        -- waits for an earlier job with its serial key
    'scheduled',  -- waits for run_at
    'ready',
    'claimed'
);

-- Fixed-width columns come first, widest first, which saves padding in every row.
create table queued.live (
    id bigint generated always as identity primary key,
    created_at timestamptz not null default statement_timestamp(),
    run_at timestamptz not null,
    started_at timestamptz,
    cancel_requested_at timestamptz,
    daemon_id bigint,
    claim bigint,  -- never repeats, so an outcome of an earlier claim cannot be taken for this one's
    retry_of bigint,
    percent float8,
    state queued.state not null default 'pending',
    gate queued.gate not null,
    priority integer not null,
    attempts integer not null default 0,
    own_max_attempts integer,  -- the producer's; without it each claim takes the handler's
    max_attempts integer,
    bytes integer not null,  -- what a claim has to carry: the payload and the parents' results
    at_most_once boolean not null default false,
    ahead boolean not null default false,  -- claimed before a slot or a worker was free for it
    solo boolean not null default false,  -- let off once: never again ahead or beside another job
    forced boolean not null default false,  -- the cancellation kills
    name text collate "C" not null,
    host text,
    owner text collate "C",
    unique_key text collate "C",
    serial_key text collate "C",
    after bigint[],
    cancel_requested_by text,
    phase text,
    message text,
    payload json not null,
    result json
) with (
    -- Each job leaves two dead rows, so vacuum by count rather than by share, and never truncate,
    -- which locks producers out.
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 1,
    vacuum_truncate = false
);

-- Negated rather than descending, so that a claim can resume with a row comparison.
create index live_ready on queued.live (name, (-priority), id) where gate = 'ready';
create index live_scheduled on queued.live (run_at) where gate = 'scheduled';
create index live_unchecked on queued.live (id) where gate = 'unchecked';
create index live_claimed on queued.live (name, id) where daemon_id is not null;
create index live_owner on queued.live (owner, id) where owner is not null;
create index live_after on queued.live using gin (after) with (fastupdate = off)
    where after is not null;
create unique index live_unique_key on queued.live (name, unique_key) where unique_key is not null;
create index live_serial_line on queued.live (serial_key, id) where serial_key is not null;
create unique index live_serial_holder on queued.live (serial_key)
    where serial_key is not null and gate >= 'scheduled';

create table queued.history (
    id bigint primary key,
    created_at timestamptz not null,
    run_at timestamptz not null,
    started_at timestamptz,
    finished_at timestamptz not null,
    cancel_requested_at timestamptz,
    claim bigint,
    retry_of bigint,
    retried_as bigint,
    percent float8,
    state queued.state not null,
    left_state queued.state not null,
    priority integer not null,
    attempts integer not null,
    own_max_attempts integer,
    max_attempts integer,
    duration_ms real,
    name text collate "C" not null,
    host text,
    owner text collate "C",
    unique_key text collate "C",
    serial_key text collate "C",
    after bigint[],
    cancel_requested_by text,
    phase text,
    message text,
    payload json not null,
    result json
);

-- Every index here is paid for by every job, so the others leave out the plain completed one.
create index history_name on queued.history (name, id);
create index history_unhappy on queued.history (state, id) where state <> 'completed';
create index history_owner on queued.history (owner, id) where owner is not null;

-- The attempts that did not complete their job. The one that did is told by the history row.
create table queued.attempt (
    job_id bigint not null,
    claim bigint not null,
    started_at timestamptz not null,
    finished_at timestamptz not null,
    number integer not null,
    duration_ms real,
    host text,
    outcome text not null,
    message text,
    error text,  -- the cause in one line, which failures are grouped by
    diagnostics text,
    primary key (job_id, claim)
);

create table queued.blocker (
    parent_id bigint not null,
    child_id bigint not null,
    primary key (parent_id, child_id)
);
create index blocker_child on queued.blocker (child_id);

-- Finished jobs that others may be waiting for, until queued.unblock has told them.
create table queued.ended (
    id bigint primary key,
    completed boolean not null,
    serial_key text collate "C"
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

create table queued.daemon (
    id bigint primary key,
    started_at timestamptz not null default now(),
    heartbeat_at timestamptz not null default now(),
    stale_after interval not null,
    epoch integer not null default 0,
    pid integer not null,
    condemned text,  -- why its jobs are being recovered; it cannot renew any more
    host text not null,
    instance text not null,  -- names its lock file
    queues jsonb not null,  -- name: concurrency
    handlers jsonb not null,  -- name: queue
    schedules jsonb not null  -- name: definition
);

create table queued.pause (
    name text collate "C" primary key,  -- a handler or a queue
    paused_at timestamptz not null default now()
);

-- A handler with max_running or rate_limit has a row here, which its claims lock in turn.
create table queued.throttle (
    name text collate "C" primary key,
    permits integer not null default 0  -- its rows in `permit`
);

-- One start under a rate limit. started_by is 'infinity' until the job is known to have started,
-- so no delay between a claim and its start can crowd two windows' starts into one.
create table queued.permit (
    job_id bigint not null,
    claim bigint not null,
    started_by timestamptz not null default 'infinity',
    name text collate "C" not null,
    primary key (job_id, claim)
);
create index permit_age on queued.permit (name, started_by);

create table queued.schedule (
    name text collate "C" primary key,
    definition text not null,
    defined_at timestamptz not null,  -- when the config that defines it was written
    last_slot timestamptz not null,
    last_job_id bigint
);

-- Counts of finished jobs, which outlive the jobs. Each backend adds to rows of its own, so no
-- writer waits for another; queued.fold_tally merges them.
create table queued.tally (
    period timestamptz not null,
    name text collate "C" not null,
    state queued.state not null,
    bucket integer not null,  -- how many of queued.duration_bounds_ms() it reached; -1: none ran
    writer integer not null,
    jobs bigint not null,
    duration_ms float8 not null,
    waited_ms float8 not null,
    primary key (period, name, state, bucket, writer)
) with (fillfactor = 50);

create function queued.duration_bounds_ms() returns real[] language sql immutable
    return '{10, 100, 1000, 10000, 60000, 600000, 3600000}'::real[];

create sequence queued.claim_token;

-- NOTIFY takes a server-wide lock at commit, so producers send it only until this time (Unix
-- milliseconds), which sleeping daemons keep extending. A sequence, as it is read without locks.
create sequence queued.notify_until as bigint minvalue 0;

-- A large payload is compressed twice, and the default method takes longer than all the rest.
do $$
begin
    alter table queued.live alter payload set compression lz4;
    alter table queued.history alter payload set compression lz4, alter result set compression lz4;
exception when feature_not_supported then
    null;  -- this server was built without it
end $$;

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

-- Keys are stored behind the owner that they are confined to, if any: see queued.submit.
create function queued.bare_key(stored text) returns text language sql immutable
    return substr(stored, strpos(stored, chr(31)) + 1);

-- last_error and history are for operators: they are NULL to a role that cannot read attempts.
create view queued.jobs as
select id, name, state, payload, priority, owner, attempts, max_attempts, message, result, phase,
    percent, created_at, run_at, started_at, finished_at, cancel_requested_at, cancel_requested_by,
    retry_of, retried_as,
    queued.bare_key(unique_key) as unique_key,
    queued.bare_key(serial_key) as serial_key,
    after,
    case when has_table_privilege('queued.attempt'::regclass, 'select') then (
        select a.error from queued.attempt a where a.job_id = job.id and a.error is not null
        order by a.claim desc limit 1
    ) end as last_error,
    case when has_table_privilege('queued.attempt'::regclass, 'select') then (
        select coalesce(json_agg(to_jsonb(entry) - 'claim' order by claim), '[]') from (
            select a.claim, a.number as attempt, a.started_at, a.finished_at, a.duration_ms,
                a.host, a.outcome, a.message, a.error, a.diagnostics
            from queued.attempt a where a.job_id = job.id
            union all
            select job.claim, job.attempts, job.started_at, job.finished_at, job.duration_ms,
                job.host, case job.state when 'completed' then 'completed' else 'running' end,
                job.message, null, null
            where job.state in ('running', 'cancel_requested', 'completed')
        ) entry
    ) end as history
from (
    select id, name, state, payload, priority, owner, attempts, max_attempts, message, result,
        phase, percent, created_at, run_at, started_at, null::timestamptz as finished_at,
        cancel_requested_at, cancel_requested_by, retry_of, null::bigint as retried_as, unique_key,
        serial_key, after, claim, host, null::real as duration_ms
    from queued.live
    union all
    select id, name, state, payload, priority, owner, attempts, max_attempts, message, result,
        phase, percent, created_at, run_at, started_at, finished_at,
        cancel_requested_at, cancel_requested_by, retry_of, retried_as, unique_key,
        serial_key, after, claim, host, duration_ms
    from queued.history
) job;

-- What applications call. These run with their owner's rights, so that `queued grant` needs to
-- open no table.

create function queued.refuse(field text, problem text) returns integer language plpgsql as $$
begin
    raise invalid_parameter_value using message = problem, column = field;
end $$;

create function queued.check_text(field text, value text, longest integer) returns void
language plpgsql as $$
begin
    if value = '' or length(value) > longest or strpos(value, chr(31)) > 0 then
        perform queued.refuse(field, format(
            '%s must be 1 to %s characters long, without the unit separator (U+001F).',
            field, longest));
    end if;
end $$;

create function queued.payload_bytes(body text) returns integer language sql
    return case when octet_length(body) <= 16 * 1024 * 1024 then octet_length(body)
        else queued.refuse('payload', 'A payload must be JSON of at most 16 MiB.') end;

create function queued.key_holder(job_name text, held_key text) returns bigint language plpgsql
set enable_seqscan = off as $$
begin
    return (select id from queued.live where name = job_name and unique_key = held_key);
end $$;

create function queued.reachable(job bigint, only_owner text) returns boolean language plpgsql stable
set enable_seqscan = off as $$
begin
    return coalesce(
        (select only_owner is null or owner = only_owner from queued.jobs where id = job), false);
end $$;

-- Wakes the daemons that serve `name`, or all of them for '', if any is asleep.
create function queued.wake(name text) returns void language plpgsql as $$
begin
    if pg_sequence_last_value('queued.notify_until') > date_part('epoch', clock_timestamp()) * 1000
    then
        perform pg_notify(left('queued.wake', 63), name);
    end if;
end $$;

-- Stores jobs and returns their ids in order. It locks no other job, so the caller's transaction
-- may stay open for long. With `confined`, keys and parents reach only the owner's own jobs.
create function queued.submit(
    name text, payloads text[], max_attempts integer default null, run_at timestamptz default null,
    delay interval default null, priority integer default 0, owner text default null,
    unique_key text default null, serial_key text default null, after bigint[] default null,
    confined boolean default false
) returns bigint[] language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_variable
declare
    ids bigint[];
    gate queued.gate;
    missing bigint;
    holder bigint;
    scope text;
begin
    if name is null or name = '' or length(name) > 200 then
        perform queued.refuse('name', 'name must be 1 to 200 characters long.');
    elsif max_attempts not between 1 and 10000 then
        perform queued.refuse('max_attempts', 'max_attempts must be from 1 to 10000.');
    elsif priority not between -1000000000 and 1000000000 then
        perform queued.refuse('priority', 'priority must be from -1000000000 to 1000000000.');
    elsif run_at is not null and delay is not null then
        perform queued.refuse('delay', 'Give run_at or delay, not both.');
    end if;
    run_at := coalesce(run_at, statement_timestamp() + delay, statement_timestamp());
    if run_at not between '1970-01-01 00:00Z' and '9000-01-01 00:00Z' then
        perform queued.refuse('run_at', 'run_at must be between the years 1970 and 9000.');
    end if;
    gate := queued.open_gate(run_at);

    if num_nonnulls(owner, unique_key, serial_key, after) > 0 then
        perform queued.check_text('owner', owner, 200),
            queued.check_text('unique_key', unique_key, 200),
            queued.check_text('serial_key', serial_key, 200);
        scope := case when confined then owner else '' end || chr(31);
        unique_key := scope || unique_key;
        serial_key := scope || serial_key;
        if cardinality(after) > 100000 or cardinality(after)::bigint * cardinality(payloads) > 1e7
        then
            perform queued.refuse('after', 'after takes at most 100,000 jobs, and 10,000,000 over '
                'all the jobs of one call. Put one job between the two groups.');
        end if;
        if after is not null then
            after := nullif(array(select distinct unnest(after) order by 1), '{}');
            select parent into missing from unnest(after) parent
            where not queued.reachable(parent, case when confined then owner end) limit 1;
            if found then
                perform queued.refuse('after', format(
                    'after names job %s, which does not exist.', coalesce(missing::text, 'NULL')));
            end if;
        end if;
        if serial_key is not null or after is not null then
            gate := 'unchecked';
        end if;
    end if;

    -- Two inserts, because ON CONFLICT would make every plain job pay for a speculative one.
    if unique_key is null then
        with stored as (
            insert into queued.live (run_at, gate, priority, own_max_attempts, max_attempts, bytes,
                name, owner, serial_key, after, payload)
            select run_at, gate, coalesce(priority, 0), max_attempts, max_attempts,
                queued.payload_bytes(given.body), name, owner, serial_key, after, given.body::json
            from (select unnest(payloads) as body) given
            returning live.id
        )
        select array_agg(stored.id) into ids from stored;
    elsif cardinality(payloads) > 0 then
        -- The job that holds the key may finish between the insert and the select; then try again.
        while holder is null loop
            insert into queued.live (run_at, gate, priority, own_max_attempts, max_attempts, bytes,
                name, owner, unique_key, serial_key, after, payload)
            values (run_at, gate, coalesce(priority, 0), max_attempts, max_attempts,
                queued.payload_bytes(payloads[1]), name, owner, unique_key, serial_key, after,
                payloads[1]::json)
            on conflict do nothing returning live.id into holder;
            holder := coalesce(holder, queued.key_holder(name, unique_key));
        end loop;
        ids := array_fill(holder, array[cardinality(payloads)]);
    end if;
    perform queued.wake(name);
    return coalesce(ids, '{}');
end $$;

-- The payload may be json, jsonb or text. It is held to what the Python client lets through.
create function queued.enqueue(
    name text, payload anycompatible default '{}'::text, max_attempts integer default null,
    run_at timestamptz default null, delay interval default null, priority integer default 0,
    owner text default null, unique_key text default null, serial_key text default null,
    after bigint[] default null
) returns bigint language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    body text := coalesce(payload::text, '{}');
    parsed jsonb;
begin
    perform queued.payload_bytes(body);
    parsed := body::jsonb;  -- unlike json, it refuses NUL and lone surrogates
    if parsed @? 'strict $.**{200} ? (@.type() == "array" || @.type() == "object")' then
        perform queued.refuse('payload', 'A payload may be nested at most 200 levels deep.');
    elsif parsed @? 'strict $.** ? (@.type() == "number" && @.abs() > 1.7976931348623157e308)' then
        perform queued.refuse('payload', 'A number in the payload is too large. Send it as text.');
    end if;
    return (queued.submit(name, array[body], max_attempts, run_at, delay, priority, owner,
                          unique_key, serial_key, after))[1];
end $$;

-- Cancels pending jobs and asks running ones to stop. Returns the jobs that it acted on.
create function queued.cancel_many(ids bigint[], by text default null, force boolean default false)
returns bigint[] language plpgsql security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    asked bigint[];
    pending bigint[];
begin
    perform queued.check_text('by', "by", 200);
    with marked as (
        update queued.live set
            state = case state when 'pending' then state else 'cancel_requested' end,
            cancel_requested_at = coalesce(cancel_requested_at, statement_timestamp()),
            cancel_requested_by = coalesce(cancel_requested_by, "by", session_user),
            forced = forced or coalesce(force, false)
        where id = any(array(select id from queued.live where id = any(ids) order by id for update))
        returning id, state
    )
    select coalesce(array_agg(id), '{}'), array_agg(id order by id) filter (where state = 'pending')
    into asked, pending from marked;
    if pending is not null then
        perform queued.archive(pending, null, null, null,
            array_fill('cancelled'::queued.state, array[cardinality(pending)]),
            array_fill('The job was cancelled.'::text, array[cardinality(pending)]));
        -- The caller's snapshot may be older than the blockers of jobs that wait for these.
        if current_setting('transaction_isolation') <> 'read committed' then
            insert into queued.ended (id, completed) select unnest(pending), false
            on conflict do nothing;
        end if;
        perform queued.wake('');
    end if;
    return asked;
end $$;

-- False if the job was final already, or does not exist.
create function queued.cancel(id bigint, by text default null) returns boolean language sql
    security definer set search_path = pg_catalog, pg_temp
    return cardinality(queued.cancel_many(array[id], "by")) > 0;

-- A job's newest retry, or the job itself.
create function queued.latest_retry(job bigint) returns bigint language plpgsql stable as $$
declare
    next_job bigint;
begin
    loop
        select retried_as into next_job from queued.history where id = job;
        exit when next_job is null;
        job := next_job;
    end loop;
    return job;
end $$;

-- Runs a failed or cancelled job again as a new job, once. Where it cannot, `problem` says why.
create function queued.retry(
    job bigint, new_priority integer, delay interval, out new_job bigint, out problem text
) language plpgsql set enable_seqscan = off as $$
declare
    was queued.history;
    parents bigint[];
    parent bigint;
begin
    select * into was from queued.history where id = job for update;
    new_job := was.retried_as;
    if was.state is null or was.state = 'completed' then
        problem := format('Job %s is %s; only a failed or cancelled job can be retried.',
            job, coalesce((select state::text from queued.jobs where id = job), 'gone'));
    end if;
    if new_job is not null or problem is not null then
        return;
    end if;
    if was.after is not null then
        parents := array(select distinct queued.latest_retry(p) from unnest(was.after) p order by 1);
        select p into parent from unnest(parents) p where coalesce(
            (select state in ('failed', 'cancelled') from queued.jobs where id = p), true) limit 1;
        if found then
            problem := format('Job %s waits for job %s, which did not complete or is no longer '
                'kept. Retry that one first.', job, parent);
            return;
        end if;
    end if;
    -- While a live job holds the unique key, that job is the retry.
    new_job := (queued.submit(
        was.name, array[was.payload::text], was.own_max_attempts, null, delay,
        coalesce(new_priority, was.priority), was.owner, queued.bare_key(was.unique_key),
        queued.bare_key(was.serial_key), parents,
        coalesce(not starts_with(coalesce(was.unique_key, was.serial_key), chr(31)), false)))[1];
    update queued.live set retry_of = job
    where id = new_job and retry_of is null and created_at = statement_timestamp();
    update queued.history set retried_as = new_job where id = job;
end $$;

-- What a daemon asks of one handler. `from_rank` and `from_id` are where the scan resumes.
create type queued.want as (
    name text collate "C", most integer, ahead boolean, max_attempts integer, at_most_once boolean,
    from_rank integer, from_id bigint, max_running integer, rate integer, rate_window_s float8
);

-- How many jobs a limited handler may start now. Holds the handler's turn until the commit. If the
-- turn does not come, the pass fails, and the next one calls queued.evict.
create function queued.allowance(want queued.want) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set lock_timeout = '2s' as $$
declare
    used integer;
    expired integer;
    running integer;
begin
    if not exists (select from queued.live where gate = 'ready' and name = want.name
                   order by -priority, id) then
        return 0;  -- an idle handler writes nothing
    end if;
    insert into queued.throttle values (want.name) on conflict do nothing;
    select permits into used from queued.throttle where name = want.name for update;
    if want.rate is not null then
        delete from queued.permit where name = want.name
            and started_by < statement_timestamp() - make_interval(secs => want.rate_window_s);
        get diagnostics expired = row_count;
        if expired > 0 then
            update queued.throttle set permits = permits - expired where name = want.name
            returning permits into used;
        end if;
    end if;
    if want.max_running is not null then
        select count(*) into running from queued.live
        where daemon_id is not null and name = want.name;
    end if;
    return greatest(0, least(want.most, want.rate - used, want.max_running - running));
end $$;

-- Claims the next jobs of one queue, by priority and then by arrival: `free` for the slots that
-- are free, and up to `room` in all while they are jobs that may be claimed ahead. `wants_json`
-- must be in name order, so that limited handlers are locked in one order everywhere. The jobs come
-- back as columns, which cost far less than rows on both sides. A NULL token: the epoch is over.
create function queued.claim(
    claimer bigint, claimer_epoch integer, queue text, free integer, room integer, wants_json json,
    out token bigint, out more boolean, out scan_ms float8,
    out ids bigint[], out names text[], out priorities integer[], out attempt_numbers integer[],
    out attempt_limits integer[], out run_ats float8[], out owners text[], out payloads text[],
    out parents text[], out aheads boolean[], out solos boolean[]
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
    for_free_slots bigint[];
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
                    w.ahead and not l.solo and l.own_max_attempts is distinct from 1 as ahead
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
            ahead, solo
    )
    select array_agg(id), array_agg(name), array_agg(priority), array_agg(attempts),
        array_agg(max_attempts), array_agg(date_part('epoch', run_at)), array_agg(owner),
        array_agg(payload::text),
        array_agg(case when bytes > most_parent_bytes then 'null' when after is not null then (
            select json_object_agg(parent, (select h.result from queued.history h
                                            where h.id = parent))::text
            from unnest(after) parent) end),
        array_agg(ahead), array_agg(solo)
    into ids, names, priorities, attempt_numbers, attempt_limits, run_ats, owners, payloads,
        parents, aheads, solos
    from claimed;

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

-- Tells a daemon what its next pass has to do, and when, so that an idle pass is two statements.
-- With `sleep_s` it also asks producers for wake-ups for that long; `was_heard` says whether they
-- were being sent already. A busy daemon that is alone switches them off.
create function queued.outlook(
    asker bigint, sleep_s float8, rated text[],
    out due_in_s float8, out unblocks boolean, out stale_in_s float8, out others integer,
    out oldest_permits_s float8[], out was_heard boolean, out now_s float8
) language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    until_ms bigint := coalesce(pg_sequence_last_value('queued.notify_until'), 0);
begin
    now_s := date_part('epoch', clock_timestamp());
    due_in_s := date_part('epoch', (
        select run_at from queued.live where gate = 'scheduled' order by run_at limit 1)) - now_s;
    unblocks := (select id from queued.ended order by id limit 1) is not null
        or (select id from queued.live where gate = 'unchecked' order by id limit 1) is not null;
    select count(*), min(case when condemned is not null then 0
        else date_part('epoch', heartbeat_at + stale_after) - now_s end)
    into others, stale_in_s from queued.daemon where id <> asker;
    oldest_permits_s := array(
        select now_s - date_part('epoch', (
            select min(started_by) from queued.permit where name = handler))
        from unnest(rated) handler);
    was_heard := until_ms > now_s * 1000;
    if (now_s + sleep_s) * 1000 > until_ms then
        perform setval('queued.notify_until', ((now_s + sleep_s) * 1000)::bigint);
    elsif sleep_s is null and others = 0 and was_heard then
        perform setval('queued.notify_until', 0);
    end if;
end $$;

-- Stores news of claimed jobs (for how long they have run, if at all, and their progress), and
-- returns those of `running` that should stop.
create function queued.watch(running bigint[], news json) returns table (job bigint, kill boolean)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    item record;
begin
    for item in
        select * from json_to_recordset(news)
            as n(id bigint, claim bigint, ran_s float8, phase text, percent float8)
    loop
        update queued.live
        set ahead = item.ran_s is null, phase = item.phase, percent = item.percent
        where id = (select id from queued.live where id = item.id and claim = item.claim
                    and (ahead <> (item.ran_s is null)
                         or item.phase is not null or item.percent is not null)
                    for no key update skip locked);
        continue when item.ran_s is null;
        update queued.permit set started_by = clock_timestamp() - make_interval(secs => item.ran_s)
        where ctid = (select ctid from queued.permit where job_id = item.id and claim = item.claim
                      for update skip locked) and started_by::text = 'infinity';
    end loop;
    return query
    select id, forced from queued.live where id = any(running) and state = 'cancel_requested';
end $$;

-- Work that any daemon may do, in bounded batches that skip what others hold.

create function queued.promote(most integer) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    promoted integer;
begin
    update queued.live set gate = 'ready' where ctid = any(array(
        select ctid from queued.live where gate = 'scheduled' and run_at <= statement_timestamp()
        order by run_at limit most for no key update skip locked));
    get diagnostics promoted = row_count;
    if promoted > 0 then
        perform queued.wake('');
    end if;
    return promoted;
end $$;

-- A claim commits only once its reply is sent. So one too large for the sockets, to a daemon that
-- is frozen or cut off, would keep its locks for as long as its connection lasts. This undoes it.
create function queued.evict() returns void language plpgsql as $$
begin
    perform pg_terminate_backend(a.pid) from pg_stat_activity a
    where a.wait_event = 'ClientWrite' and a.usename = session_user
        and a.datname = current_database()
        and a.xact_start < now() - (select min(stale_after) / 2 from queued.daemon)
        and a.pid in (select pid from pg_locks
                      where relation = 'queued.daemon'::regclass and mode = 'RowShareLock');
end $$;

-- Waits for the daemon's claims that are still on their way, and bars later ones of earlier epochs.
create function queued.begin_epoch(daemon_id bigint, new_epoch integer) returns void
language plpgsql set lock_timeout = '2s' as $$
begin
    perform queued.evict();
    update queued.daemon set epoch = greatest(epoch, new_epoch)
    where id = (select id from queued.daemon where id = daemon_id for update);
end $$;

-- Decides what an unchecked job with `after` waits for. The job's row must be locked. Returns
-- 'after', 'unchecked' (a parent is finishing right now), 'key' (they have all completed) or NULL
-- (one cannot, so the job is cancelled).
create function queued.check_parents(child bigint, parents bigint[]) returns queued.gate
language plpgsql set enable_seqscan = off set enable_bitmapscan = off as $$
declare
    -- A parent that is locked cannot finish without seeing the blockers made below.
    awaited bigint[] := array(
        select id from queued.live where id = any(parents) for key share skip locked);
    unhappy record;
begin
    select parent, j.state into unhappy
    from (select unnest(parents) except select unnest(awaited)) other(parent),
        lateral (select (select state from queued.jobs where id = parent)) j(state)
    where j.state is distinct from 'completed'
    order by j.state desc nulls first, parent limit 1;
    if found and unhappy.state < 'completed' then
        return 'unchecked';
    elsif found then
        perform queued.archive(array[child], null, null, null, '{cancelled}', array[format(
            'Job %s, which this job waited for, %s.', unhappy.parent, case unhappy.state
                when 'failed' then 'failed' when 'cancelled' then 'was cancelled'
                else 'is no longer kept' end)]);
        return null;
    elsif cardinality(awaited) > 0 then
        insert into queued.blocker select unnest(awaited), child on conflict do nothing;
        return 'after';
    end if;
    return 'key';
end $$;

-- Moves on the jobs that wait for others. Returns how much it did, and the jobs that it cancelled.
-- What an open transaction has locked must be left for later. Where that crowds a batch, the last
-- id is returned, for the next call to go on from, so that those behind it get their turn.
create function queued.unblock(
    most integer, after_ended bigint, after_unchecked bigint,
    out done integer, out cancelled bigint[], out last_ended bigint, out last_unchecked bigint
) language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '500ms' as $$
declare
    parent queued.ended;
    children bigint[];
    awaited boolean;
    job record;
    next_gate queued.gate;
    line text;
    lines text[] := '{}';
    untold integer := 0;
    undecided integer := 0;
begin
    done := 0;
    cancelled := '{}';
    -- One at a time among all daemons, or two could each see the other's parent as unfinished.
    if not pg_try_advisory_xact_lock('queued.ended'::regclass::oid::integer, 0) then
        return;
    end if;
    -- If a crash loses this, it is done again. The claim that relies on it makes it durable.
    set local synchronous_commit = off;

    for parent in
        select * from queued.ended where id > coalesce(after_ended, -9223372036854775807)
        order by id limit most
    loop
        children := array(
            select locked.id from queued.blocker b, lateral (
                select id from queued.live where id = b.child_id for update skip locked) locked
            where b.parent_id = parent.id limit most);
        if cardinality(children) > 0 then
            delete from queued.blocker where parent_id = parent.id and child_id = any(children);
            update queued.live l set gate = 'unchecked' where id = any(children) and (
                not parent.completed
                or (select true from queued.blocker where child_id = l.id limit 1) is null);
            done := done + cardinality(children);
        end if;
        awaited := exists (select from queued.blocker where parent_id = parent.id);
        if not awaited then
            delete from queued.ended where id = parent.id;
            lines := lines || parent.serial_key;
            done := done + (parent.id > 0)::integer;  -- looking again, as below, is no progress
        end if;
        if awaited or parent.id < 0 then
            untold := untold + 1;
            last_ended := case when untold > most / 2 then parent.id end;
        end if;
        exit when done >= most;
    end loop;

    for job in
        select id, after, serial_key, run_at from queued.live
        where gate = 'unchecked' and id > coalesce(after_unchecked, 0)
        order by id limit most for update skip locked
    loop
        next_gate := case when job.after is null then 'key'
            else queued.check_parents(job.id, job.after) end;
        if next_gate = 'unchecked' then
            undecided := undecided + 1;
            last_unchecked := case when undecided > most / 2 then job.id end;
            continue;
        end if;
        done := done + 1 + coalesce(cardinality(job.after), 0) / 10;
        if next_gate is null then
            cancelled := cancelled || job.id;
            continue;
        end if;
        update queued.live l set
            gate = case when next_gate = 'key' and serial_key is null
                then queued.open_gate(run_at) else next_gate end,
            bytes = case when next_gate = 'key' and after is not null then (
                select least(1e9, l.bytes + coalesce(sum(octet_length(h.result::text)), 0))
                from queued.history h where h.id = any(l.after)) else bytes end
        where id = job.id;
        lines := lines || job.serial_key;
        exit when done >= 2 * most;
    end loop;

    for line in select distinct key from unnest(lines) key where key is not null loop
        continue when exists (
            select from queued.live where serial_key = line and gate >= 'scheduled');
        select id, gate into job from queued.live where serial_key = line
        order by serial_key, id limit 1;
        continue when job.gate is distinct from 'key';
        update queued.live set gate = queued.open_gate(run_at)
        where id = (select id from queued.live where id = job.id for no key update skip locked);
        if found then
            done := done + 1;
        else  -- someone is cancelling it, and may yet roll back: look again later
            insert into queued.ended values (-job.id, false, line) on conflict do nothing;
        end if;
    end loop;
    if cardinality(cancelled) > 0 then  -- final is final, so users must not see it undone
        set local synchronous_commit to default;
    end if;
    if done > 0 then
        perform queued.wake('');
    end if;
end $$;

-- Deletes final jobs, but not one whose result a live job has yet to read.
create function queued.purge(ids bigint[]) returns integer language plpgsql
set enable_seqscan = off set jit = off as $$
declare
    purged bigint[];
begin
    with gone as (
        delete from queued.history where id = any(array(
            select h.id from queued.history h
            where h.id = any(ids) and case
                when exists (select from queued.live where after is not null)
                then (select true from queued.live where after @> array[h.id] limit 1) is null
                else true end
            for update skip locked))
        returning id
    )
    select array_agg(id) into purged from gone;
    delete from queued.attempt where job_id = any(purged);
    return coalesce(cardinality(purged), 0);
end $$;

-- Keeps the tally small: minutes for two hours, hours for eight days, then one total.
create function queued.fold_tally() returns void language plpgsql as $$
begin
    if pg_try_advisory_xact_lock('queued.tally'::regclass::oid::integer, 0) then
        with old as (
            select ctid, case
                when period < now() - interval '8 days' then '-infinity'
                when period < now() - interval '2 hours' then date_bin('1 hour', period, 'epoch')
                else period end as coarse
            from queued.tally where period < now() - interval '2 minutes'
            for update skip locked  -- an application's open transaction may have cancelled a job
        ), folded as (
            delete from queued.tally t using old
            where t.ctid = old.ctid and (t.writer <> 0 or t.period <> old.coarse)
            returning old.coarse, t.*
        )
        insert into queued.tally as t
        select coarse, name, state, bucket, -1, sum(jobs), sum(duration_ms), sum(waited_ms)
        from folded group by 1, 2, 3, 4;
        -- In two steps, since one statement must not both delete a row and add to it.
        with staged as (delete from queued.tally where writer = -1 returning *)
        insert into queued.tally as t
        select period, name, state, bucket, 0, jobs, duration_ms, waited_ms from staged
        on conflict (period, name, state, bucket, writer) do update set
            jobs = t.jobs + excluded.jobs,
            duration_ms = t.duration_ms + excluded.duration_ms,
            waited_ms = t.waited_ms + excluded.waited_ms;
    end if;
end $$;

-- Enqueues a schedule's slot unless some daemon has. `due` is its latest slot that is not in the
-- future, and a definition is 'times|the rest'. Of two definitions, the one from the newer config
-- rules for as long as a daemon has it; of two of one age, the one that came first.
create function queued.fire(
    schedule_name text, own_definition text, written_at timestamptz, due timestamptz,
    handler text, payload text, priority integer, overlap boolean,
    out answer text, out job_id bigint, out previous_slot timestamptz
) language plpgsql as $$
declare
    known queued.schedule;
begin
    insert into queued.schedule (name, definition, defined_at, last_slot)
    values (schedule_name, own_definition, written_at, statement_timestamp())
    on conflict do nothing;
    select * into known from queued.schedule where name = schedule_name for update;
    previous_slot := known.last_slot;
    answer := 'done';
    if known.definition <> own_definition then
        if known.defined_at >= written_at and exists (
            select from queued.daemon d
            where d.condemned is null and d.schedules ->> schedule_name = known.definition)
        then
            answer := 'superseded';
            return;
        end if;
        -- Like a new schedule, one with new times does not fire for the past.
        update queued.schedule set definition = own_definition, defined_at = written_at,
            last_slot = case when split_part(definition, '|', 1) = split_part(own_definition, '|', 1)
                then last_slot else greatest(last_slot, statement_timestamp()) end
        where name = schedule_name returning * into known;
    elsif known.defined_at < written_at then
        update queued.schedule set defined_at = written_at where name = schedule_name;
    end if;
    if due > known.last_slot and due <= statement_timestamp() then
        if not overlap and exists (select from queued.live where id = known.last_job_id) then
            answer := 'overlap';
            job_id := known.last_job_id;
        else
            answer := 'fired';
            job_id := (queued.submit(handler, array[payload], run_at => due, priority => priority))[1];
        end if;
        update queued.schedule set last_slot = due, last_job_id = job_id where name = schedule_name;
    elsif due > known.last_slot then
        answer := 'early';
    end if;
end $$;

revoke execute on function queued.submit, queued.enqueue, queued.cancel_many, queued.cancel
    from public;

-- The view has no column that leads to the index of claimed jobs, so a search of it asks here.
create function queued.running_ids() returns bigint[] language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    return array(select id from queued.live where daemon_id is not null);
end $$;

revoke execute on function queued.running_ids from public;

create function queued.grant_to(grantee text) returns void language plpgsql as $$
declare
    jobs pg_class := (select c from pg_class c where oid = 'queued.jobs'::regclass);
begin
    if not exists (select from pg_roles where rolname = grantee) then
        perform queued.refuse('role', format(
            'There is no database role %I: make it first, with CREATE ROLE %1$I LOGIN', grantee));
    elsif not pg_has_role(jobs.relowner, 'usage') then  -- GRANT itself would only warn
        raise insufficient_privilege using message = 'only the owner of the queue can grant';
    end if;
    execute format('grant usage on schema %s to %I', jobs.relnamespace::regnamespace, grantee);
    execute format('grant select on queued.jobs to %I', grantee);
    execute format('grant execute on function queued.submit, queued.enqueue, queued.cancel, '
        'queued.cancel_many, queued.running_ids to %I', grantee);
end $$;

-- Who may use `queued serve`. Secrets are long and random, so a plain SHA-256 keeps them safe.

-- A name may have several tokens, so that one can be replaced without a gap.
create table queued.token (
    id bigint generated always as identity primary key,
    created_at timestamptz not null default now(),
    name text collate "C" not null,
    role text not null check (role in ('application', 'operator', 'metrics')),
    handlers text[],  -- what it may enqueue and retry; NULL for anything
    digest bytea not null unique
);

-- A browser that is signed in to the dashboard.
create table queued.sign_in (
    digest bytea primary key,
    token_id bigint not null references queued.token on delete cascade,
    expires_at timestamptz not null
);

-- The backlog as `queued serve` saw it, for its chart. Nothing else records a past backlog.
create table queued.backlog_sample (
    minute timestamptz primary key,
    due jsonb not null  -- name: jobs
);

insert into queued.migration (version) values (1);
commit;
