-- last_error and history are for operators: they are NULL to a role that cannot read attempts.
--
-- The shape is chosen for its plans:
-- * Each stage has its own branch, so PostgreSQL skips those that a condition on `state` or
--   `finished_at` rules out, and merges them by id for "newest first". A branch with a WHERE
--   clause could not be merged, so the column `applies` stands in for one.
-- * `id` is the stage's, so a list or a range of ids searches the claims once, not once for each id.
-- * Every stage has its job. The join is outer so that it is dropped when no column needs it.
-- * Requests to cancel are looked up once for all claims. A lookup for each job would raise the
--   estimated cost of small queries enough to turn on JIT compilation.
create view queued.jobs as
select stage.id, j.name, stage.state, j.payload, j.priority, j.owner, counted.attempts,
    case when stage.handler_max_attempts is null then coalesce(s.max_attempts, j.max_attempts)
        else greatest(counted.attempts, coalesce(j.max_attempts, stage.handler_max_attempts))
    end as max_attempts,
    case when stage.state = 'pending' then s.message else stage.message end as message,
    case when stage.state = 'pending' then s.result else stage.result end as result,
    s.phase,
    case when stage.state = 'pending' and j.after is not null and s.started_at is null then (
        select nullif(count(*) * 10000 / cardinality(j.after), 10000) / 100::float8
        from queued.outcome parent where parent.id = any(j.after)
    ) else s.percent end as percent,
    j.created_at, coalesce(s.run_at, j.run_at) as run_at,
    coalesce(stage.started_at, s.started_at) as started_at, stage.finished_at,
    s.cancel_requested_at, s.cancel_requested_by, j.retry_of, stage.retried_as,
    queued.bare_key(j.unique_key) as unique_key, queued.bare_key(j.serial_key) as serial_key,
    j.after,
    case when has_table_privilege('queued.attempt'::regclass, 'select') then (
        select a.error from queued.attempt a where a.job_id = stage.id and a.error is not null
        order by a.claim desc limit 1
    ) end as last_error,
    case when has_table_privilege('queued.attempt'::regclass, 'select') then (
        select coalesce(json_agg(to_jsonb(entry) - 'claim' order by claim), '[]') from (
            select a.claim, a.number as attempt, a.started_at, a.finished_at, a.duration_ms,
                a.host, a.outcome, a.message, a.error, a.diagnostics
            from queued.attempt a where a.job_id = stage.id
            union all
            select stage.claim, counted.attempts, stage.started_at, stage.finished_at,
                stage.duration_ms, stage.host,
                case stage.state when 'completed' then 'completed' else 'running' end,
                stage.message, null, null
            where stage.state in ('running', 'cancel_requested', 'completed')
        ) entry
    ) end as history,
    coalesce(j.meta, '{}') as meta, j.tenant, queued.bare_key(j.debounce_key) as debounce_key,
    j.expires_at, j.group_key, j.has_own_group is true as has_own_group,
    case when j.after is not null or j.run_if is not null
        then coalesce(j.run_if, 'all_completed') end as run_if,
    j.failure_of
from (
    select id, state, claim, started_at, finished_at, duration_ms, host, handler_max_attempts,
        counts_attempt, message, result, retried_as, true as applies
    from queued.outcome
    union all
    select id, 'pending'::queued.state, null::bigint, null::timestamptz, null::timestamptz,
        null::real, null::text, null::integer, false, null::text, null::json, null::bigint, true
    from queued.pending
    union all
    select id, 'running'::queued.state, token, started_at, null::timestamptz, null::real, host,
        max_attempts, true, null::text, null::json, null::bigint,
        id not in (
            select id from queued.job_state where cancel_requested_at is not null
                and id = any(array(select unnest(ids) from queued.claimed)))
    from (select unnest(ids) as id, token, started_at, host, max_attempts from queued.claimed) c
    union all
    select id, 'cancel_requested'::queued.state, token, started_at, null::timestamptz, null::real,
        host, max_attempts, true, null::text, null::json, null::bigint,
        id in (
            select id from queued.job_state where cancel_requested_at is not null
                and id = any(array(select unnest(ids) from queued.claimed)))
    from (select unnest(ids) as id, token, started_at, host, max_attempts from queued.claimed) c
) stage
left join queued.job j on j.id = stage.id
left join queued.job_state s on s.id = stage.id
cross join lateral (select coalesce(s.attempts, 0) + stage.counts_attempt::integer) counted(attempts)
where stage.applies;
