-- Debounce keys: a later enqueue gives its payload to the job that waits. Each enqueue draws a
-- version, so the newer of two is the one that was called later, whichever commits first.
-- No producer waits for long, so transactions may take their keys in any order.

-- The job with the newest payload of those that may still run, and of those that have run. The row
-- in `job_key` of the last run stays for this, until its job is deleted.
create function queued.newest_of_key(handler text, its_key text) returns bigint
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return (
        select job_id from queued.job_key k
        where name = handler and key = its_key and coalesce(
            (select state <> 'cancelled' from queued.outcome where id = k.job_id),
            (select true from queued.jobs_of_key(handler, its_key) where id = k.job_id))
        order by (select debounce_version from queued.job where id = k.job_id) desc, job_id desc
        limit 1);
end $$;

-- The pending jobs of a key that a newer payload may replace, the newest first. Steps belong to
-- their payload, so a job that has stored one is left alone.
create function queued.replaceable_jobs(handler text, its_key text) returns bigint[]
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return array(
        select id from queued.jobs_of_key(handler, its_key) k
        where wait_state is not null
            and (select true from queued.step where job_id = k.id limit 1) is null
        order by (select debounce_version from queued.job where id = k.id) desc, id desc);
end $$;

-- Locks pending jobs for a change, and returns whether it has them all. It does not wait.
create function queued.try_lock_pending(ids bigint[]) returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return cardinality(ids) = cardinality(array(
        select id from queued.job where id = any(array(
            select id from queued.pending where id = any(ids) for no key update skip locked))
        for no key update skip locked));
end $$;

-- Leaves one replaceable job pending, with the key's newest payload. There is more to do when a
-- claimed job comes back, or when an enqueue commits after a later one. False if a lock is in the
-- way.
create function queued.keep_newest(handler text, its_key text) returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    ids bigint[] := queued.replaceable_jobs(handler, its_key);
    newest bigint := queued.newest_of_key(handler, its_key);
    deadline timestamptz;
begin
    if cardinality(ids) = 0 or ids = array[newest] then
        return true;
    elsif not queued.try_lock_pending(ids) or ids <> queued.replaceable_jobs(handler, its_key) then
        return false;
    end if;
    update queued.job j set payload = n.payload, payload_bytes = n.payload_bytes, meta = n.meta,
        debounce_version = n.debounce_version
    from queued.job n where j.id = ids[1] and n.id = newest
        and n.debounce_version > j.debounce_version;

    -- The max_delay of a job that never started still holds for the one that replaces it.
    select min(debounce_until) into deadline from queued.job j
    where id = any(ids[2:]) and (select started_at from queued.job_state where id = j.id) is null;
    if deadline is not null then
        update queued.job
        set debounce_until = least(debounce_until, deadline), run_at = least(run_at, deadline)
        where id = ids[1];
        update queued.job_state set run_at = deadline where id = ids[1] and run_at > deadline;
        update queued.pending set due_at = least(due_at, deadline) where id = ids[1];
    end if;
    insert into queued.outcome (id, finished_at, state, counts_attempt, name, message)
    select unnest(ids[2:]), clock_timestamp(), 'cancelled', false, handler,
        format('Job %s replaced this job: it has the same debounce key and a newer payload.', ids[1]);
    perform queued.supersede(older, ids[1], true) from unnest(ids[2:]) older;
    return true;
end $$;

-- The job that takes the payload of `new`. One that has had an attempt is replaced instead, so that
-- the new payload has all its attempts.
create function queued.waiting_job(new record) returns bigint language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return (select job from unnest(queued.replaceable_jobs(new.name, queued.key_of(new))) job
            where (select started_at from queued.job_state where id = job) is null limit 1);
end $$;

-- Gives a waiting job the payload, time, expiry and meta of a newer enqueue. The job cannot start
-- until the caller commits. False if it has started, or another transaction holds it.
create function queued.update_waiting(waiting bigint, new record, body text) returns boolean
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    old queued.job;
    due timestamptz;
begin
    if not queued.try_lock_pending(array[waiting]) then
        return false;
    elsif (select started_at from queued.job_state where id = waiting) is not null then
        return false;
    end if;
    select * into old from queued.job where id = waiting;
    if old.debounce_version > new.debounce_version then
        return true;
    end if;
    new.debounce_until := least(
        old.debounce_until, old.created_at + (new.debounce_until - new.created_at));
    due := least(new.run_at, new.debounce_until);
    update queued.job set payload = body::json, payload_bytes = octet_length(body), run_at = due,
        debounce_until = new.debounce_until, debounce_version = new.debounce_version,
        expires_at = new.expires_at, meta = new.meta
    where id = waiting;
    -- A job that is a retry, or was rescheduled, has its time here.
    update queued.job_state set run_at = null where id = waiting;
    update queued.pending set
        due_at = queued.place_in_line(due_at, due),
        wait_state = case wait_state when 'blocked' then wait_state else queued.wait_state_at(due) end,
        bytes = octet_length(body), expires_at = new.expires_at,
        has_state = has_state or new.expires_at is not null
    where id = waiting;
    perform queued.wake(queued.wake_name(old.name, old.queue));
    return true;
end $$;

-- As take_key, but it gives up after `patience`, and so cannot deadlock.
create function queued.try_take_key(new record, former bigint, patience text) returns boolean
language plpgsql set lock_timeout = 0 as $$  -- This makes the setting below end with the call.
begin
    perform set_config('lock_timeout', patience, true);
    return queued.take_key(new, former);
exception when lock_not_available or deadlock_detected then
    return false;
end $$;

-- Stores `new`, which has drawn its id, whether or not it could take the key.
create function queued.insert_debounced(new record, body text, due timestamptz) returns bigint
language plpgsql as $$
begin
    insert into queued.job_key (job_id, is_holder, is_debounce, name, key)
    values (new.id, false, true, new.name, queued.key_of(new)) on conflict (job_id) do nothing;
    new.run_at := least(new.run_at, new.debounce_until);
    perform queued.insert_jobs(new, array[body], true, due);
    perform queued.keep_newest(new.name, queued.key_of(new));  -- If it cannot, `unblock` will.
    return new.id;
end $$;

-- Returns the job that waits with the key of `new`, or else stores `new`, which has drawn its id.
-- Of the callers that find none at the same moment, one stores it, and the others get that job. One
-- that has waited for `patience` stores a job of its own, and keep_newest sorts them out.
create function queued.store_debounced(new record, body text, patience text) returns bigint
language plpgsql as $$
declare
    former bigint := queued.holder_of(new);
    waiting bigint := queued.waiting_job(new);
begin
    if waiting is null and not queued.try_take_key(new, former, patience) then
        waiting := queued.waiting_job(new);
    end if;
    return coalesce(waiting, queued.insert_debounced(new, body, null));
end $$;

-- Whether a waiting job has reached its max_delay, and a daemon could start it. Producers then leave
-- it unlocked, or it might never start.
create function queued.is_overdue(waiting bigint, new record) returns boolean
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return (select debounce_until <= clock_timestamp() from queued.job where id = waiting) is true
        and exists (select from queued.daemon where id is not null)
        and not exists (select from queued.jobs_of_key(new.name, queued.key_of(new))
            where id <> waiting and wait_state is distinct from 'blocked');
end $$;

-- Carries out an enqueue with a debounce key, and returns the job's id. If the waiting job cannot
-- be changed now, the enqueue is deferred.
create function queued.enqueue_debounced(new record, body text, max_delay interval)
returns bigint language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    job bigint;
begin
    perform queued.check_duration('max_delay', max_delay), queued.payload_bytes(body);
    -- The version must be above the others of the key, even if the sequence is behind.
    perform queued.advance_ids(coalesce(max(greatest(
        (select debounce_version from queued.job where id = k.job_id),
        (select max(version) from queued.deferred_enqueue where job_id = k.job_id))), 0))
    from queued.job_key k where name = new.name and key = queued.key_of(new);
    new.id := nextval('queued.job_id');
    new.debounce_version := new.id;
    new.created_at := statement_timestamp();
    new.debounce_until := new.created_at + max_delay;
    job := queued.store_debounced(new, body, '100ms');
    if job <> new.id and (queued.is_overdue(job, new) or not queued.update_waiting(job, new, body))
    then
        perform queued.defer_enqueue(job, new.debounce_version, new, body),
            queued.wake(queued.wake_name(new.name, new.queue));
    end if;
    return job;
end $$;
