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
