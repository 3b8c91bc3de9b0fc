create type queued.wait_state as enum (
    'blocked',    -- It waits for other jobs, or `unblock` has yet to find that it need not.
    'scheduled',  -- It waits for due_at.
    'ready'
);

create table queued.pending (
    id bigint primary key,
    due_at timestamptz not null,  -- when it could first start, which is its place in line
    wait_state queued.wait_state not null,
    rank integer not null,  -- Its priority, negated, so that a claim can resume by row comparison.
    bytes integer not null,  -- what a claim has to carry: the payload and the parents' results
    may_prefetch boolean not null,
    has_state boolean not null default false,  -- A claim must read its job_state and its expiry.
    is_checked boolean not null default false,  -- Its writer knows that it has no other stage.
    name text collate "C" not null,
    owner text collate "C" not null default '',
    tenant text collate "C" not null default ''
) with (
    -- Every row dies soon, so vacuum by count. Never truncate, which locks producers out.
    autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 1, vacuum_truncate = false
);
-- Claims read only this index, so they never step over a future, blocked, paused or unserved job.
create index pending_ready on queued.pending (name, rank, tenant, due_at, id)
    where wait_state = 'ready';
create index pending_scheduled on queued.pending (due_at) where wait_state = 'scheduled';

-- The unfinished jobs of one handler that one claim has taken. No user's transaction locks a row.
create table queued.claimed (
    token bigint not null,  -- It never repeats, so an earlier claim's outcome is always refused.
    daemon_id bigint not null,
    started_at timestamptz not null,
    mean_wait_ms real,
    max_attempts integer not null,  -- the handler's
    at_most_once boolean not null,
    name text collate "C" not null,
    host text,
    ids bigint[] not null,
    started bigint[] not null,  -- Those known to have a worker. The rest count as prefetched.
    undated bigint[],  -- Under a rate limit: those that have no row of `permit` yet.
    serial_turn text collate "C",  -- After a hand-over in a line: the key whose turn its job has.
    primary key (token, name)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
alter table queued.claimed alter ids set storage external, alter undated set storage external;
-- The condition keeps lookups by token off this index, as with job_name.
create index claimed_name on queued.claimed (name, token) where name is not null;
create unique index claimed_serial_turn on queued.claimed (serial_turn)
    where serial_turn is not null;

-- The unique keys of unfinished jobs.
create table queued.unique_lock (
    job_id bigint primary key,
    -- 0 for the holder. A running job that has given the key up to a successor has its id here.
    given_up bigint not null default 0,
    name text collate "C" not null,
    key text collate "C" not null
);
create unique index unique_lock_key on queued.unique_lock (name, key) where given_up = 0;
-- Serializable producers read this one. They would abort each other by reading where they insert.
create index unique_lock_given_up on queued.unique_lock (name, key) where given_up > 0;

-- The unfinished jobs that have a serial key.
create table queued.serial_line (
    job_id bigint primary key,
    has_turn boolean not null default false,  -- For a job that was handed a claim, see serial_turn.
    key text collate "C" not null
);
-- The condition keeps lookups by job_id off this index, as with job_name.
create index serial_line_order on queued.serial_line (key, job_id) where key is not null;
create unique index serial_line_turn on queued.serial_line (key) where has_turn;

-- A row says that the child still waits for the parent, or must be cancelled because of it.
create table queued.dependency (
    child_id bigint not null,
    parent_id bigint not null,
    must_complete boolean not null default true,  -- Otherwise any final state will do.
    has_failed boolean not null default false,
    primary key (child_id, parent_id)
);
create index dependency_awaited on queued.dependency (parent_id) where not has_failed;
create index dependency_failed on queued.dependency (child_id) where has_failed;

-- Jobs that `unblock` has to look at: new ones that wait for others, their parents, and finished
-- ones that others may wait for. Adding a row never waits for a lock.
create table queued.recheck (
    job_id bigint not null,
    tries integer not null default 0,
    more_ids bigint[] not null default '{}'  -- Jobs that are added together share a row.
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
create index recheck_order on queued.recheck (tries, job_id);
alter table queued.recheck replica identity full;

-- Where prepared transactions are possible, a notification waits here until the commit.
create unlogged table queued.deferred_wake (name text not null);

insert into queued.job (id, created_at, run_at, retry_of, priority, max_attempts, name, owner,
    unique_key, serial_key, after, payload, payload_bytes, tenant)
select id, created_at, run_at, retry_of, priority, own_max_attempts, name, owner, unique_key,
    serial_key, after, payload, octet_length(payload::text), owner
from queued.live;

insert into queued.job_state (id, started_at, cancel_requested_at, percent, attempts, max_attempts,
    isolated, forced, cancel_requested_by, phase, message, result)
select id, case when claim is null then started_at
        else (select max(a.started_at) from queued.attempt a where a.job_id = live.id) end,
    cancel_requested_at, percent, attempts - (claim is not null)::integer,
    max_attempts, solo, forced, cancel_requested_by, phase, message, result
from queued.live
where max_attempts is distinct from own_max_attempts or started_at is not null or solo;

insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, has_state, name,
    owner, tenant)
select id, greatest(run_at, created_at),
    case when gate < 'scheduled' then 'blocked' else gate::text end::queued.wait_state,
    -priority, bytes, not solo and own_max_attempts is distinct from 1,
    exists (select from queued.job_state s where s.id = live.id), name,
    coalesce(owner, ''), coalesce(owner, '')
from queued.live where claim is null;

insert into queued.claimed (token, daemon_id, started_at, max_attempts, at_most_once, name, host,
    ids, started, undated)
select claim, min(daemon_id), min(started_at),
    coalesce(min(max_attempts) filter (where own_max_attempts is null), 1), bool_or(at_most_once),
    name, min(host), array_agg(id order by id),
    coalesce(array_agg(id) filter (where not ahead), '{}'),
    array_agg(id) filter (where (id, claim) in (
        select job_id, claim from queued.permit where started_by = 'infinity'))
from queued.live where claim is not null group by claim, name;

insert into queued.unique_lock (job_id, name, key)
select id, name, unique_key from queued.live where unique_key is not null;
insert into queued.serial_line (job_id, has_turn, key)
select id, gate >= 'scheduled', serial_key from queued.live where serial_key is not null;
insert into queued.dependency (child_id, parent_id)
select id, unnest(after) from queued.live where gate in ('unchecked', 'after');
insert into queued.recheck (job_id)
select id from queued.live where gate < 'scheduled' union select parent_id from queued.dependency;

-- A start that was never dated, of a job that is no longer claimed, was no later than now.
update queued.permit p set started_by = now() where started_by = 'infinity'
    and not exists (select from queued.live where id = p.job_id and claim = p.claim);

drop table queued.live, queued.blocker, queued.ended;
drop type queued.gate;
