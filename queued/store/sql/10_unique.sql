-- Unique keys: an unfinished job with the key stands in for a later enqueue. With unique_for, so
-- does a completed one.

create function queued.have_same_parents(one bigint[], other bigint[]) returns boolean
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return one = other or array(select latest_id from queued.parents(one) order by 1)
        = array(select latest_id from queued.parents(other) order by 1);
end $$;

-- Whether the job `other_id`, which has the key of `new`, can do its work.
--
-- An enqueue with parents accepts only a job with the same parents, or one whose unique_for lasts.
-- A retry accepts none if either has parents, since that job might be waiting for the one that is
-- retried. The exception is a lasting job with its payload that cannot be waiting for it.
create function queued.can_stand_in(other_id bigint, new record) returns boolean
language plpgsql stable as $$
declare
    other record;
begin
    select after, run_if, (unique_until > statement_timestamp()) is true as lasts into other
    from queued.job where id = other_id;
    if new.retry_of is null then
        if new.after is null or other.lasts then
            return true;
        end if;
    elsif new.after is null and other.after is null then
        return true;
    elsif not other.lasts
        or (select payload::text from queued.job where id = other_id) <> new.payload::text
    then
        return false;
    elsif queued.state_of(other_id) = 'completed' then
        return true;
    end if;
    return other.run_if is not distinct from new.run_if
        and queued.have_same_parents(other.after, new.after);
end $$;

-- Whether this running job is the one that enqueues. A command's own connections name their job
-- through PGAPPNAME.
create function queued.is_caller(job bigint, caller bigint) returns boolean language sql stable
    return job is not distinct from caller
        or current_setting('application_name') = 'queued job ' || job::text;

-- The newest job with the key of `new` that will do its work, or else the one that has done it and
-- keeps the key. That is not a job that is being cancelled, nor `caller`, the running job that
-- enqueues its own successor. Nor does a completed job keep its successors from going on, by an
-- enqueue or by a retry.
create function queued.stand_in(new record, caller bigint) returns bigint
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return coalesce((
        select id from (
            -- Many jobs share a key only if their parents differ. A duplicate then does no harm.
            select * from queued.jobs_of_key(new.name, new.unique_key) order by id desc limit 100
        ) k
        where (wait_state is not null
                or not queued.is_caller(id, caller) and queued.state_of(id) = 'running')
            and queued.can_stand_in(id, new)
        order by id desc limit 1
    ), (
        select id from queued.keeper_of_key(new.name, new.unique_key)
        where id > coalesce(new.retry_of, 0) and queued.can_stand_in(id, new) and not exists (
            select from queued.jobs_of_key(new.name, new.unique_key) k
            where wait_state is null and queued.is_caller(k.id, caller))));
end $$;

-- Whether no other job with the key of `new` may still run. It relies on the settings of its caller.
create function queued.is_alone(new record) returns boolean language plpgsql stable as $$
begin
    return not exists (select from queued.jobs_of_key(new.name, new.unique_key) where id <> new.id);
end $$;

-- Returns the job that stands in for `new`, or else stores `new`, which has drawn its id.
create function queued.store_unique(new record, body text, caller bigint, due timestamptz)
returns bigint language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    -- At a stricter level the snapshot may miss other jobs, and serializable producers would abort
    -- each other by reading where they insert. `unblock` then looks for them.
    sees_all boolean := current_setting('transaction_isolation') = 'read committed';
    former bigint;
    other bigint;
begin
    if queued.take_key(new, null) then
        if not sees_all or queued.is_alone(new)
            and not exists (select from queued.keeper_of_key(new.name, new.unique_key))
        then
            return (queued.insert_jobs(new, array[body], not sees_all, due))[1];
        end if;
        delete from queued.job_key where job_id = new.id;
    end if;
    loop  -- It repeats if another producer stores a job with the key meanwhile.
        former := queued.holder_of(new);
        other := queued.stand_in(new, caller);
        if other is not null then
            return other;
        end if;
        exit when queued.take_key(new, former);
    end loop;
    return (queued.insert_jobs(new, array[body], not (sees_all and queued.is_alone(new)), due))[1];
end $$;

-- Whether open transactions overlap on this pending job, or have done so, while a daemon runs.
-- If each of them locked the job, there might never be a moment in which it could be claimed.
create function queued.is_contended(job bigint) returns boolean language plpgsql as $$
begin
    if not exists (select from queued.daemon where id is not null) then
        return false;
    elsif (select is_contended from queued.job_state where id = job) then
        return true;
    end if;
    perform from queued.pending where id = job for update skip locked;
    if found then
        raise sqlstate 'QD000';  -- The rollback releases the lock.
    end if;
    return exists (select from queued.pending where id = job);
exception when sqlstate 'QD000' then
    return false;
end $$;

-- Carries out an enqueue with a unique key, and returns the job's id.
--
-- A pending job that stands in is kept from starting until the caller commits, so that it sees what
-- the caller has written. If that could keep it from ever starting, the enqueue is deferred instead,
-- unless that job's unique_for forbids a second run. A completed job is kept from being deleted.
create function queued.enqueue_unique(new record, body text, caller bigint) returns bigint
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    job bigint;
begin
    perform queued.advance_ids();
    new.id := nextval('queued.job_id');
    loop  -- It repeats if the job that stands in finishes meanwhile.
        job := queued.store_unique(new, body, caller, null);
        if job = new.id then
            return job;
        end if;
        perform queued.wake(queued.wake_name(new.name, new.queue));
        perform from queued.pending  -- A row with no xmax has never been locked.
        where id = job and xmax <> 0 and due_at < clock_timestamp() - interval '2 s';
        if found and queued.is_contended(job) then
            perform queued.defer_enqueue(job, new.id, new, body) from queued.job j
            where id = job and (unique_until > statement_timestamp()) is not true;
            return job;
        end if;
        perform from queued.pending where id = job for key share;
        if found or not exists (select from queued.outcome where id = job) then
            return job;
        end if;
        perform from queued.job j
        where id = job and unique_until is not null and queued.state_of(job) = 'completed'
        for key share;
        if found then
            return job;
        end if;
    end loop;
end $$;
