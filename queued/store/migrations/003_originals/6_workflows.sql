-- These exist already where a backup of an earlier schema was restored over this one.
drop table if exists queued.step_children, queued.job_signal, queued.cancel_hook, queued.job_report;

-- A step's result may now arrive later, and a step may hold an error that its handler has handled.
alter table queued.step alter result drop not null,
    add kind text collate "C",  -- NULL in a row of schema 2, which is a sleep if it has wake_at
    add error text;

-- The jobs that a `call` or a `gather` waits for, in the order in which they were given.
create table queued.step_children (
    job_id bigint not null,
    retry_from integer,  -- After the job's retry, the place from which they are yet to be retried.
    name text collate "C" not null,
    ids bigint[] not null,
    primary key (job_id, name)
);
alter table queued.step_children alter ids set storage external;
create index step_children_ids on queued.step_children using gin (ids) with (fastupdate = off);

-- Signals are stored under the job's original, so that they follow its retries.
create table queued.job_signal (
    job_id bigint not null,
    sent_at timestamptz not null,
    name text collate "C" not null,
    data json not null,
    primary key (job_id, name)
);

alter table queued.job add parent_id bigint;  -- the job whose step has stored it as a child
alter table queued.job_state
    add waits_for text collate "C",  -- the step at which it is suspended
    -- It was cancelled with its group, and so is whatever it enqueues into that group.
    add cancels_group boolean not null default false;

-- In schema 2, a sleeping job was only one that was not due before the end of a sleep. A worker
-- worked out its delay, so the two times may differ a little.
update queued.job_state s set waits_for = asleep.name
from (
    select distinct on (p.id) p.id, step.name
    from queued.pending p join queued.step on step.job_id = p.id
    where p.wait_state = 'scheduled' and step.wake_at between now() and p.due_at + interval '1 s'
    order by p.id, step.wake_at desc
) asleep
where s.id = asleep.id;

-- A workflow that has begun does not expire.
update queued.pending p set expires_at = null
where expires_at is not null and (select true from queued.step where job_id = p.id limit 1);

-- The on_cancel setting of handlers. A pending job can be cancelled while no daemon is running.
create table queued.cancel_hook (
    name text collate "C" primary key,
    on_cancel text  -- NULL once the setting has been removed
);
alter table queued.daemon add if not exists on_cancel jsonb not null default '{}';  -- by handler

-- Retention keeps a job while the job that reports its failure or cancellation needs it.
-- An index on failure_of would make the upgrade read every job.
create table queued.job_report (job_id bigint primary key, report_id bigint not null);
