-- A job keeps one identity across its retries and replacements. An id in `after` or in a group
-- stands for that identity, and the rules are written over its latest job.

-- The latest job of each job that has been retried or replaced, or has taken over from another.
-- Any other job is its own latest, and has no row.
create view queued.latest_jobs as
select i.job_id as id, i.original_id, i.is_merged,
    (select l.job_id from queued.latest_job l where l.original_id = i.original_id) as latest_id
from queued.job_identity i;

create function queued.latest(job bigint) returns bigint language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return coalesce((select latest_id from queued.latest_jobs where id = job), job);
end $$;

-- A job's state, or NULL if it is not kept.
create function queued.state_of(job bigint) returns queued.state language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return coalesce(
        (select state from queued.outcome where id = job),
        (select 'pending'::queued.state from queued.pending where id = job),
        (select 'cancel_requested'::queued.state from queued.job_state
         where id = job and cancel_requested_at is not null),
        (select 'running'::queued.state from queued.job j where id = job));
end $$;

-- Makes `new_id` the latest job of everything that `old_id` stood for. `merges` says that it is
-- not a retry of `old_id`, but another job that does its work. This locks both rows of `job`, and
-- asks the caller to start again if either job was superseded before that.
create function queued.supersede(old_id bigint, new_id bigint, merges boolean) returns void
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    old_original bigint;
    original bigint;
begin
    perform from queued.job where id = any(array[old_id, new_id]) order by id for no key update;
    if queued.latest(new_id) <> new_id or queued.state_of(new_id) is null
        or queued.latest(old_id) <> old_id and queued.state_of(queued.latest(old_id)) is not null
    then
        raise lock_not_available using message = format('job %s has just been retried', old_id);
    end if;
    old_original := (select original_id from queued.job_identity where job_id = old_id);
    original := coalesce(
        (select original_id from queued.job_identity where job_id = new_id), old_original, old_id);
    if old_original <> original then  -- Each has a history, and they become one.
        update queued.job_identity set original_id = original where original_id = old_original;
        delete from queued.latest_job where original_id = old_original;
    end if;
    insert into queued.job_identity values (old_id, original, merges), (new_id, original, false)
    on conflict (job_id) do update set is_merged = excluded.is_merged;
    insert into queued.latest_job values (original, new_id)
    on conflict (original_id) do update set job_id = new_id;
end $$;

-- The parents that `after` names, each with the outcome of its latest job. The state is NULL while
-- that job is unfinished, and one that is no longer kept counts as cancelled.
--
-- This function and those below are inlined, so they run under their callers' planner settings.
create function queued.parents(after bigint[]) returns table (
    id bigint, place bigint, latest_id bigint, state queued.state, is_kept boolean, result json
) language sql stable as $$
    select given.id, given.place, latest.id,
        case when kept.is_kept then o.state else 'cancelled' end, kept.is_kept, o.result
    from unnest(after) with ordinality given(id, place)
    cross join lateral (
        select coalesce((select l.latest_id from queued.latest_jobs l where l.id = given.id), given.id)
        offset 0) latest(id)
    left join lateral (select * from queued.outcome o where o.id = latest.id offset 0) o on true
    cross join lateral (
        select o.id is not null or (select true from queued.job j where j.id = latest.id) is not null
        offset 0) kept(is_kept)
$$;

-- The one rule for dependants: from its parents' latest states, whether a job has to 'wait', may
-- 'start', or must be cancelled ('cancel'). `failed_parent` is one that did not complete.
create function queued.verdict(after bigint[], run_if text)
returns table (action text, failed_parent bigint) language sql stable as $$
    select case
        when run_if is null and failed is not null then 'cancel'
        when unfinished > 0 then 'wait'
        when run_if = 'any_failed' and failed is null then 'cancel'
        else 'start' end, failed
    from (select min(id) filter (where state <> 'completed'), count(*) filter (where state is null)
          from queued.parents(after)) seen(failed, unfinished)
$$;

-- The ids that stand for this job: its own, and those of the jobs for which it is the latest.
create function queued.aliases(job bigint) returns table (id bigint) language sql stable as $$
    select job
    union
    select i.job_id from queued.job_identity i where i.original_id = (
        select l.original_id from queued.latest_jobs l where l.id = job and l.latest_id = job)
$$;

-- The jobs whose `after` names this job. The caller must allow bitmap scans, since job_after has no
-- other kind.
create function queued.dependants(job bigint) returns table (id bigint) language sql stable as $$
    select d.id from queued.aliases(job) named, lateral (
        select j.id from queued.job j where j.after @> array[named.id] and j.after is not null
        offset 0) d
$$;

-- The jobs that have this job among the children of a step. It needs bitmap scans too.
create function queued.callers(job bigint) returns table (id bigint) language sql stable as $$
    select c.job_id from queued.aliases(job) named, lateral (
        select s.job_id from queued.step_children s where s.ids @> array[named.id] offset 0) c
$$;

-- The first signal of this name that was sent to the job, under any of its ids.
create function queued.first_signal(job bigint, signal_name text)
returns table (data json, sent_at timestamptz) language sql stable as $$
    select s.data, s.sent_at from queued.aliases(job) named, lateral (
        select * from queued.job_signal s where s.job_id = named.id and s.name = signal_name
        offset 0) s
    order by s.sent_at limit 1
$$;
