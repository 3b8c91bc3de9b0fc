alter table queued.job
    add failure_of bigint,  -- The job whose failure enqueued this one, through on_failure.
    add has_own_group boolean,  -- True if its group is an owner's own, and otherwise NULL.
    add group_key text collate "C",
    add run_if text;  -- NULL means all_completed.
create index job_group on queued.job (group_key, id) include (owner, has_own_group)
    where group_key is not null;

-- The claim carries it, because the daemon that records a failure may not have the handler.
alter table queued.claimed add on_failure text;

-- Dependants of jobs that have been retried, for retry_dependants to look at.
create table queued.dependant_retry (job_id bigint not null)
    with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
create index dependant_retry_job on queued.dependant_retry (job_id);
alter table queued.dependant_retry replica identity full;
