-- A job is written once, to `job`. Its stage is a narrow row in `pending`, then an element of an
-- array in `claimed`, then a row in `outcome`. Users read all of them through the view `jobs`.
-- Fixed-width columns come first, widest first, which saves padding in every row.

create table queued.outcome (
    id bigint not null,
    claim bigint,  -- NULL for a job that was cancelled while it was pending
    started_at timestamptz,
    -- For a pending job this is the clock's time, since it may have run after the statement began.
    finished_at timestamptz not null,
    retried_as bigint,
    cancelled_by_parent bigint,  -- the job that it waited for, and that did not complete
    state queued.state not null check (state >= 'completed'),
    duration_ms real,
    waited_ms real,
    handler_max_attempts integer,
    counts_attempt boolean not null,  -- Its last claim adds one to job_state.attempts.
    is_handed_over boolean,  -- True if hand_over has finished the job, and otherwise NULL.
    name text collate "C" not null,
    host text,
    message text,
    result json
);

-- What has changed about a job since it was enqueued. A plain job never has a row here.
create table queued.job_state (
    id bigint not null,
    run_at timestamptz,  -- when its latest retry or wait was due
    started_at timestamptz,  -- of its latest earlier attempt
    cancel_requested_at timestamptz,
    percent float8,
    attempts integer not null default 0,  -- those that were counted before its current claim
    max_attempts integer,
    isolated boolean not null default false,  -- It is never prefetched, and shares no process.
    forced boolean not null default false,  -- Its cancellation kills it.
    cancel_requested_by text,
    phase text,
    message text,  -- This and `result` are the latest attempt's, and show while it is pending.
    result json
) with (fillfactor = 90);

do $$
begin
    alter table queued.outcome alter result set compression lz4;
exception when feature_not_supported then
    null;  -- This server was built without it.
end $$;

insert into queued.outcome (id, claim, started_at, finished_at, retried_as, cancelled_by_parent,
    state, duration_ms, handler_max_attempts, counts_attempt, name, host, message, result)
select id, claim, started_at, finished_at, retried_as,
    case when state = 'cancelled' and after is not null and cancel_requested_at is null
        then substring(message from '^Job (\d+), which this job waited for')::bigint end,
    state, duration_ms, case when attempts = 1 and own_max_attempts is null then max_attempts end,
    attempts > 0, name, host, message, result
from queued.history;

insert into queued.job_state (id, cancel_requested_at, percent, attempts, max_attempts,
    cancel_requested_by, phase)
select id, cancel_requested_at, percent, greatest(attempts - 1, 0), max_attempts,
    cancel_requested_by, phase
from queued.history
where attempts > 1 or num_nonnulls(cancel_requested_at, percent, phase) > 0
    or max_attempts <> own_max_attempts or attempts = 0 and max_attempts is not null;
