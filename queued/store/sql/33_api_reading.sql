-- The API for reading jobs.

-- Keys are stored behind the owner that they are confined to, if any: see queued.store_jobs.
create function queued.bare_key(stored text) returns text language sql immutable
    return substr(stored, strpos(stored, chr(31)) + 1);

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
-- * PostgreSQL charges every job for the count behind `percent`, although few need it. Its LIMIT
--   removes no row, but cuts that estimate to a tenth.
create view queued.jobs as
select stage.id, j.name, stage.state, j.payload, j.priority, j.owner, counted.attempts,
    case when stage.handler_max_attempts is null then coalesce(s.max_attempts, j.max_attempts)
        else greatest(counted.attempts, coalesce(j.max_attempts, stage.handler_max_attempts))
    end as max_attempts,
    case when stage.state = 'pending' then s.message else stage.message end as message,
    case when stage.state = 'pending' then s.result else stage.result end as result,
    s.phase,
    coalesce(case when stage.state = 'pending' and (j.after is not null or s.waits_for is not null)
        then (  -- the share of its parents, or of its children, whose latest jobs are final
            select nullif((
                select count(*) from (
                    select from queued.outcome o where o.id = any(awaited) and (
                        o.state = 'completed' or (select true from queued.outcome where id = coalesce(
                            (select l.latest_id from queued.latest_jobs l where l.id = o.id), o.id)))
                    limit cardinality(awaited)) final
            ) * 10000 / cardinality(awaited), 10000) / 100::float8
            from (select case when s.started_at is null then j.after else (
                select ids from queued.step_children where job_id = j.id and name = s.waits_for)
                end offset 0) waited(awaited))
        end, s.percent) as percent,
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
    j.failure_of, coalesce(s.omitted_waits, 0) as omitted_waits, stage.result_note, j.parent_id,
    j.queue, j.unique_until
from (
    select id, state, claim, started_at, finished_at, duration_ms, host, handler_max_attempts,
        counts_attempt, message, result, result_note, retried_as, true as applies
    from queued.outcome
    union all
    select id, 'pending'::queued.state, null::bigint, null::timestamptz, null::timestamptz,
        null::real, null::text, null::integer, false, null::text, null::json, null::text,
        null::bigint, true
    from queued.pending
    union all
    select id, 'running'::queued.state, token, started_at, null::timestamptz, null::real, host,
        max_attempts, true, null::text, null::json, null::text, null::bigint,
        id not in (
            select id from queued.job_state where cancel_requested_at is not null
                and id = any(array(select unnest(ids) from queued.claimed)))
    from (select unnest(ids) as id, token, started_at, host, max_attempts from queued.claimed) c
    union all
    select id, 'cancel_requested'::queued.state, token, started_at, null::timestamptz, null::real,
        host, max_attempts, true, null::text, null::json, null::text, null::bigint,
        id in (
            select id from queued.job_state where cancel_requested_at is not null
                and id = any(array(select unnest(ids) from queued.claimed)))
    from (select unnest(ids) as id, token, started_at, host, max_attempts from queued.claimed) c
) stage
left join queued.job j on j.id = stage.id
left join queued.job_state s on s.id = stage.id
cross join lateral (select coalesce(s.attempts, 0) + stage.counts_attempt::integer) counted(attempts)
where stage.applies;

-- The ids of the claimed jobs. Only the clients of schema 1 call it, until they are upgraded.
create function queued.running_ids() returns bigint[] language plpgsql stable security definer
set search_path = pg_catalog, pg_temp as $$
begin
    perform queued.require_grant('running_ids');
    return array(select unnest(ids) from queued.claimed);
end $$;

-- How many jobs of a group are in each state, at one moment. A job that was retried counts as its
-- retry, which is in the group too, and one that was merged into another job has that job's state.
-- A NULL filter matches every job.
--
-- A group is often counted just after many of its jobs were stored or have finished, when the
-- statistics are wrong. So the plan is pinned: it merges the indexes in the order of ids. If the
-- group's ids lie close together it reads their whole range, and otherwise it looks each one up.
create function queued.group_counts(key text, only_owner text, is_owners_own boolean)
returns table (state text, jobs bigint) language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set jit = off set plan_cache_mode = force_custom_plan
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off
set enable_sort = off set enable_nestloop = off set max_parallel_workers_per_gather = 0 as $$
declare
    key text collate "default" := group_counts.key;
    only_owner text collate "default" := group_counts.only_owner;
    members bigint;
    first_id bigint;
    last_id bigint;
    ids bigint[];
begin
    perform queued.require_grant('group_counts');
    select count(*), min(id), max(id) into members, first_id, last_id
    from queued.job where group_key = key;
    if last_id - first_id > 8 * members then
        ids := array(select id from queued.job where group_key = key);
    end if;
    return query
    select counted.state::text, counted.jobs from (
        select case
            when o.state = 'completed' then o.state
            when o.state is not null then case (
                select is_merged from queued.latest_jobs where id = j.id and latest_id <> id)
                when true then queued.state_of(queued.latest(j.id)) when false then null
                else o.state end
            when p.id is not null then 'pending'
            when (select cancel_requested_at from queued.job_state where id = j.id) is null
                then 'running'
            else 'cancel_requested' end, count(*)
        from queued.job j
        left join queued.pending p on p.id = j.id and case when ids is null
            then p.id between first_id and last_id else p.id = any(ids) end
        left join queued.outcome o on o.id = j.id and case when ids is null
            then o.id between first_id and last_id else o.id = any(ids) end
        where group_key = key and (only_owner is null or j.owner = only_owner)
            and (is_owners_own is null or (has_own_group is true) = is_owners_own)
        group by 1
    ) counted(state, jobs) where counted.state is not null;
end $$;
