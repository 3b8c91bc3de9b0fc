-- Cancels jobs, on request or because they have expired.

-- Keeps a daemon's on_cancel settings beyond its life. Only a start or a change stores them, so an old
-- daemon that stops during a deploy does not undo those of a new one.
create function queued.store_cancel_hooks() returns trigger language plpgsql as $$
begin
    insert into queued.cancel_hook
    select key, value from jsonb_each_text(new.on_cancel)
    where value is not null or key in (select name from queued.cancel_hook) order by key collate "C"
    on conflict (name) do update set on_cancel = excluded.on_cancel;
    return null;
end $$;

create trigger shares_cancel_hooks after update of on_cancel on queued.daemon for each row
    when (new.on_cancel <> old.on_cancel) execute function queued.store_cancel_hooks();

-- Enqueues the on_cancel job of each of these jobs, which this transaction has ended as cancelled.
create function queued.enqueue_on_cancel(ids bigint[]) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    hooks jsonb := (
        select jsonb_object_agg(name, on_cancel) from queued.cancel_hook where on_cancel is not null);
begin
    if hooks is not null then
        perform queued.enqueue_on_failure(id, hooks ->> name, message)
        from queued.outcome where id = any(ids) and hooks ? name;
    end if;
end $$;

-- A snapshot that shows these jobs as running does not show that one has become pending again, so a
-- cancellation would let it start. An insert does see such a row, and raises a serialization
-- failure. The caller holds the jobs' rows of `job`, so none becomes pending later.
create function queued.require_not_returned(running bigint[]) returns void language plpgsql as $$
begin
    insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, is_checked, name)
    select unnest(running), 'infinity', 'blocked', 0, 0, false, true, '' on conflict do nothing;
    raise sqlstate 'QD000';  -- The rollback removes the rows.
exception when sqlstate 'QD000' then
    null;
end $$;

-- Locks a job that is about to get children. It writes the row, so a cancellation whose snapshot
-- would miss them gets a serialization failure.
create function queued.lock_as_parent(parent bigint) returns void language plpgsql as $$
begin
    update queued.job set parent_id = parent_id where id = parent;
end $$;

-- Locks the unfinished jobs among these, their children and theirs, and returns them. A parent is
-- locked first, so it cannot store more children meanwhile. A job that only stands in for a child,
-- through a key, belongs to someone else.
create function queued.lock_with_children(ids bigint[]) returns bigint[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    locked bigint[] := '{}';
    parents bigint[];
    generation bigint[] := ids;
    unfinished bigint[];
    seen bigint[] := '{}';  -- Merged retries can make a job its own descendant.
begin
    while cardinality(generation) > 0 loop
        unfinished := array(
            select id from queued.job j
            where id = any(generation) and (select true from queued.outcome where id = j.id) is null
            order by id for no key update);
        locked := locked || unfinished;
        parents := case when parents is null then unfinished else generation end;
        generation := array(
            select child.latest_id from queued.step_children s, queued.parents(s.ids) child, lateral (
                select parent_id from queued.job where id = child.latest_id offset 0) j
            where s.job_id = any(parents) and parent_id is not null
                and (parent_id = s.job_id or queued.latest(parent_id) = s.job_id)
            except select unnest(seen));
        seen := seen || generation;
    end loop;
    return array(select distinct unnest(locked));
end $$;

-- Cancels these jobs and their children, and returns all that had not finished.
--
-- While the caller holds a job's row of `job`, no daemon can make that job pending again. So one
-- that is neither pending nor final is running, and gets a request that its daemon will find.
create function queued.cancel_jobs(ids bigint[], by text, force boolean) returns bigint[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    asked bigint[];
    waiting bigint[];
begin
    perform queued.check_text('by', "by", 200), queued.require_recent_snapshot();
    asked := queued.lock_with_children(ids);
    waiting := array(select id from queued.pending where id = any(asked) order by id for update);
    if cardinality(waiting) < cardinality(asked)
        and current_setting('transaction_isolation') <> 'read committed'
    then
        perform queued.require_not_returned(array(select unnest(asked) except select unnest(waiting)));
    end if;
    with requested as (
        insert into queued.job_state as s (id, cancel_requested_at, cancel_requested_by, forced)
        select job, statement_timestamp(), coalesce("by", session_user), coalesce(force, false)
        from unnest(asked) job where (select true from queued.outcome where id = job) is null
        on conflict (id) do update set
            cancel_requested_at = coalesce(s.cancel_requested_at, excluded.cancel_requested_at),
            cancel_requested_by = coalesce(s.cancel_requested_by, excluded.cancel_requested_by),
            forced = s.forced or excluded.forced
        returning id
    )
    select coalesce(array_agg(id), '{}') into asked from requested;
    if cardinality(waiting) > 0 then
        insert into queued.outcome (id, finished_at, state, counts_attempt, name, message)
        select id, clock_timestamp(), 'cancelled', false, queued.handler_of(name),
            'The job was cancelled.'
        from queued.pending where id = any(waiting);
        delete from queued.deferred_enqueue where job_id = any(waiting);
        perform queued.enqueue_on_cancel(waiting);
        perform queued.wake('');
    end if;
    return asked;
end $$;

-- If `caller` has been cancelled with its group, this cancels the jobs that it has just stored there.
create function queued.follow_group(caller bigint, ids bigint[]) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    perform queued.cancel_jobs(array(
        select id from queued.job j
        where id = any(ids) and created_at = statement_timestamp()
            and group_key || '' = (select group_key from queued.job where id = caller)
    ), cancel_requested_by, false)
    from queued.job_state where id = caller and cancels_group;
end $$;

-- Cancels pending jobs whose time to start has passed. Returns how many, as a JSON object by handler,
-- or NULL if there were none that it could lock.
create function queued.cancel_expired(batch_size integer) returns json language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    rows tid[] := array(
        select ctid from queued.pending where expires_at <= statement_timestamp()
        order by expires_at limit batch_size for update skip locked);
    expired bigint[] := array(select id from queued.pending where ctid = any(rows));
    counts json;
begin
    if cardinality(rows) = 0 then
        return null;
    end if;
    with cancelled as (
        insert into queued.outcome (id, finished_at, state, counts_attempt, name, message)
        select id, clock_timestamp(), 'cancelled', false, queued.handler_of(name),
            case when (select started_at from queued.job_state where id = p.id) is null
                then 'The job expired before it could start.'
                else 'The job expired while it waited for another attempt.' end
        from queued.pending p where ctid = any(rows)
        returning name
    )
    select json_object_agg(name, jobs) into counts
    from (select name, count(*) as jobs from cancelled group by name) counted;
    perform queued.enqueue_on_cancel(expired);
    perform queued.wake('');
    return counts;
end $$;
