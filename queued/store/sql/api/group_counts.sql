-- How many jobs of a group are in each state, at one moment. A job that was retried is left out.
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
            when o.state is not null then o.state
            when p.id is not null then 'pending'
            when (select cancel_requested_at from queued.job_state where id = j.id) is null
                then 'running'
            else 'cancel_requested' end, count(*) filter (where o.retried_as is null)
        from queued.job j
        left join queued.pending p on p.id = j.id and case when ids is null
            then p.id between first_id and last_id else p.id = any(ids) end
        left join queued.outcome o on o.id = j.id and case when ids is null
            then o.id between first_id and last_id else o.id = any(ids) end
        where group_key = key and (only_owner is null or j.owner = only_owner)
            and (is_owners_own is null or (has_own_group is true) = is_owners_own)
        group by 1
    ) counted(state, jobs);
end $$;
