-- Retries jobs, and makes their dependants follow. The callers set a short lock_timeout, and start
-- again if an application's transaction is in the way.

-- Gives a job's steps to its retry. The children that did not complete are retried too, unless the
-- handler has gone on after their failure.
create function queued.copy_steps(original bigint, retry bigint) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    insert into queued.step_enqueue (job_id, key, ids)
    select retry, key, ids from queued.step_enqueue where job_id = original;
    insert into queued.step (
        job_id, stored_at, wake_at, number, name, result, kind, error, duration_ms)
    select retry, stored_at, wake_at, number, name, result, kind, error, duration_ms from queued.step
    where job_id = original;
    if not found then
        return;
    end if;
    update queued.pending set has_state = true, expires_at = null where id = retry;
    with copied as (
        insert into queued.step_children (job_id, name, ids, id_ranges, retry_from)
        select retry, name, ids, id_ranges, (
            select place from queued.parents(ids) where state is distinct from 'completed'
                and (select result from queued.step where job_id = original and name = c.name) is null
            limit 1)
        from queued.step_children c where job_id = original returning retry_from
    )
    insert into queued.recheck (kind, job_id)
    select 'dependant', retry from copied where retry_from is not null limit 1;
end $$;

-- The steps of a fresh retry enqueue their jobs again. So those that the old steps enqueued to come
-- after this job are cancelled, and do not come back.
create function queued.drop_own_dependants(target bigint) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = on set jit = off as $$
declare
    own bigint[] := array(
        select queued.latest(unnest(string_to_array(ids, ',')::bigint[])) from queued.step_enqueue
        where job_id = target
        intersect
        select id from queued.dependants(target));
begin
    if cardinality(own) > 0 then
        perform queued.cancel_jobs(array(
            select id from queued.pending p where id = any(own)
                and (select started_at from queued.job_state where id = p.id) is null
        ), 'a fresh retry of job ' || target, false);
        update queued.outcome set cancelled_by_parent = null where id = any(own);
    end if;
end $$;

-- Records that `new_id` does the work of the finished job `old_id`.
create function queued.record_retry(old_id bigint, new_id bigint, merges boolean) returns void
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    perform queued.supersede(old_id, new_id, merges);
    update queued.outcome set retried_as = new_id where id = old_id;
    -- Its dependants are looked for after the commit, when none can be missed.
    perform queued.add_rechecks('retried', array[new_id]), queued.wake('');
    if merges then  -- It now has the signals of `old_id`, and may be waiting for one.
        perform queued.add_rechecks('pending', array[new_id]);
    end if;
end $$;

-- Stores the retry of a failed or cancelled job, unless another job with its unique key stands in.
-- A job that its parent's failure cancelled comes back as it was. Any other is due now, and loses an
-- expiry that has passed.
create function queued.run_again(
    target bigint, new_priority integer, delay interval, fresh boolean,
    out new_job bigint, out problem text
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    new queued.job;
    due timestamptz := statement_timestamp() + coalesce(delay, '0');
begin
    select * into new from queued.job where id = target for no key update;
    select format('Job %s waits for job %s, which did not complete or is no longer kept. '
        'Retry that one first.', target, queued.latest(failed_parent))
    into problem from queued.verdict(new.after, new.run_if)
    where action = 'cancel' and failed_parent is not null;
    if problem is not null then
        return;
    elsif (select cancelled_by_parent from queued.outcome where id = target) is not null then
        due := greatest(due, coalesce(
            (select run_at from queued.job_state where id = target), new.run_at));
    elsif new.expires_at <= due then
        new.expires_at := null;
    end if;
    perform queued.advance_ids();
    new.id := nextval('queued.job_id');
    new.retry_of := target;
    new.debounce_until := null;
    new.priority := coalesce(new_priority, new.priority);
    new_job := case
        when new.unique_key is not null then queued.store_unique(new, new.payload::text, null, due)
        when new.debounce_key is not null then queued.insert_debounced(new, new.payload::text, due)
        else (queued.insert_jobs(new, array[new.payload::text], false, due))[1] end;
    if new_job = new.id then
        insert into queued.job_state (id, run_at) values (new_job, due);
        perform case when fresh then queued.drop_own_dependants(target)
            else queued.copy_steps(target, new_job) end;
    elsif (select payload::text from queued.job where id = new_job) <> new.payload::text then
        problem := format('Job %s was not retried, because job %s has its unique key and another '
            'payload. Retry it when that one has finished, and any unique_for has ended.',
            target, new_job);
        new_job := null;
        return;
    end if;
    perform queued.record_retry(target, new_job, new_job <> new.id);
end $$;

-- The job whose payload a retry of `job` has to run: its latest, or a newer one of its debounce key.
create function queued.newest_payload(target bigint) returns bigint language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    own queued.job;
    newest queued.job;
begin
    select * into own from queued.job where id = any(array[target, queued.latest(target)])
    order by id = target limit 1;  -- The latest may have been deleted.
    if own.debounce_key is not null then
        select * into newest from queued.job
        where id = queued.latest(queued.newest_of_key(own.name, queued.key_of(own)));
    end if;
    return case when newest.debounce_version >= own.debounce_version
        and queued.state_of(own.id) in ('failed', 'cancelled') then newest.id else own.id end;
end $$;

-- Runs a failed or cancelled job again as a new job, once. `is_merged` says that `new_job` is
-- another job, which does its work. Where it cannot, `problem` says why.
create function queued.retry(
    target bigint, new_priority integer, delay interval, fresh boolean default false,
    out new_job bigint, out problem text, out is_merged boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    its_state queued.state;
    newest bigint;
    own bigint;
begin
    perform from queued.job where id = target for no key update;
    its_state := queued.state_of(target);
    new_job := (select retried_as from queued.outcome where id = target);
    if its_state is null or its_state not in ('failed', 'cancelled') then
        problem := format('Job %s is %s; only a failed or cancelled job can be retried.',
            target, coalesce(its_state::text, 'gone'));
    elsif new_job is null then
        newest := queued.newest_payload(target);
        new_job := newest;
        if queued.state_of(newest) in ('failed', 'cancelled') then
            select * into new_job, problem from queued.run_again(newest, new_priority, delay, fresh);
        end if;
        own := case when queued.state_of(queued.latest(target)) is null then target
            else queued.latest(target) end;
        if own <> new_job then
            perform queued.record_retry(own, new_job, true);
        end if;
        update queued.outcome set retried_as = new_job where id = target and retried_as is null;
    end if;
    is_merged := (select l.is_merged from queued.latest_jobs l where id = target) is true;
end $$;

-- Notes the dependants of the next retried jobs, if the rule may now have another answer for them:
-- those that a parent's failure has cancelled, and the pending ones that wait for no parent.
create function queued.note_dependants() returns void language plpgsql
set enable_bitmapscan = on as $$
begin
    insert into queued.recheck (kind, job_id)
    select 'dependant', id from (
        select distinct d.id from unnest((queued.take_rechecks('retried', 500)).ids) retried,
            queued.dependants(queued.latest(retried)) d
    ) noted where coalesce(
        (select cancelled_by_parent is not null and retried_as is null from queued.outcome
         where id = noted.id),
        (select wait_state <> 'blocked'
             or (select true from queued.dependency where child_id = noted.id limit 1) is null
         from queued.pending where id = noted.id));
end $$;

-- Retries the next children of a retried job, and wakes that job after the last. It stops at a child
-- that is still being cancelled.
create function queued.retry_children(parent bigint) returns void language plpgsql as $$
declare
    step record;
    child record;
    next_place integer;
begin
    select name, retry_from, cardinality(ids) as total, ids[retry_from : retry_from + 49] as ids
    into step from queued.step_children where job_id = parent and retry_from is not null limit 1;
    if not found then
        return;
    end if;
    perform queued.lock_as_parent(parent);
    if queued.state_of(parent) not in ('pending', 'running') then
        return;  -- It has been cancelled. Its own retry would begin again.
    end if;
    next_place := step.retry_from;
    for child in select latest_id, state, is_kept from queued.parents(step.ids) order by place loop
        exit when child.state is null and queued.state_of(child.latest_id) = 'cancel_requested';
        if child.state <> 'completed' and child.is_kept then
            perform queued.retry(child.latest_id, null, null);
        end if;
        next_place := next_place + 1;
    end loop;
    if next_place = step.retry_from then
        raise lock_not_available using message = 'a child is still being cancelled';
    end if;
    update queued.step_children set retry_from = nullif(next_place, step.total + 1)
    where job_id = parent and name = step.name;
    perform queued.add_rechecks('dependant', array[parent]);
    if next_place > step.total then
        perform queued.add_rechecks('pending', array[parent]), queued.wake('');
    end if;
end $$;

-- Asks the rule about a dependant again. If a parent's failure had cancelled it, it comes back,
-- unless another parent is still in that state. If it was free to start, it waits again.
create function queued.follow_retry(dependant bigint) returns void language plpgsql as $$
declare
    lines text[];
begin
    perform queued.retry(id, null, null) from queued.outcome
    where id = dependant and cancelled_by_parent is not null;
    update queued.pending set wait_state = 'blocked'
    where id = dependant and (select started_at from queued.job_state where id = dependant) is null;
    if found then
        with given_up as (
            update queued.serial_line set has_turn = false where job_id = dependant returning key)
        select array_agg(key) into lines from given_up;
        perform queued.add_rechecks('pending', dependant || queued.first_in_lines(lines)
            || queued.next_with_keys(array[dependant])), queued.wake('');
    end if;
end $$;

-- Makes the next dependants of retried jobs follow, and returns how many it has done with. One that
-- comes back is a retried job in its turn.
--
-- A call takes 50 jobs or 50 ms at most, so that it holds up no daemon, and stays within the 64
-- subtransactions that PostgreSQL tracks cheaply.
create function queued.retry_dependants(waits_for_turn boolean) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '2s' as $$
declare
    deadline timestamptz;
    next queued.recheck;
    done integer := 0;
begin
    if (select true from queued.recheck where kind in ('retried', 'dependant') limit 1) is null
        or not queued.lock_dependencies(waits_for_turn)
    then
        return 0;
    end if;
    deadline := clock_timestamp() + interval '50 ms';
    set local lock_timeout = '5ms';
    for n in 1 .. 50 loop
        perform queued.note_dependants();
        select * into next from queued.recheck where kind = 'dependant'
        order by tries, job_id limit 1;
        exit when not found;
        delete from queued.recheck
        where kind = 'dependant' and tries = next.tries and job_id = next.job_id;
        begin
            perform queued.follow_retry(next.job_id), queued.retry_children(next.job_id);
            done := done + 1;
        exception when lock_not_available then  -- An open transaction holds the job or its key.
            perform queued.add_rechecks('dependant', array[next.job_id], next.tries + 1);
            exit when next.tries > 0;
        end;
        exit when clock_timestamp() > deadline;
    end loop;
    return done;
end $$;
