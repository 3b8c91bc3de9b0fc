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
