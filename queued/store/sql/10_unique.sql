-- Unique keys: an unfinished job with the key stands in for a later enqueue.

create function queued.have_same_parents(one bigint[], other bigint[]) returns boolean
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return one = other or array(select latest_id from queued.parents(one) order by 1)
        = array(select latest_id from queued.parents(other) order by 1);
end $$;

-- The newest job with the key of `new` that will do its work, if there is one. That is not a job
-- that is being cancelled, nor `caller`, the running job that enqueues its own successor. A
-- command's own connections name that job through PGAPPNAME.
--
-- An enqueue with parents accepts only a job with the same parents. A retry accepts none if either
-- has parents, since that job might be waiting for the one that is retried.
create function queued.stand_in(new record, caller bigint) returns bigint
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return (
        select k.id from (
            -- Many jobs share a key only if their parents differ. A duplicate then does no harm.
            select * from queued.jobs_of_key(new.name, new.unique_key) order by id desc limit 100
        ) k, lateral (select after, run_if from queued.job where id = k.id offset 0) j
        where (wait_state is not null or k.id is distinct from caller
                and current_setting('application_name') <> 'queued job ' || k.id::text
                and queued.state_of(k.id) = 'running')
            and case
                when new.retry_of is not null then new.after is null and j.after is null
                when new.after is null then true
                else j.run_if is not distinct from new.run_if
                    and queued.have_same_parents(j.after, new.after) end
        order by k.id desc limit 1);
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
        if not sees_all or queued.is_alone(new) then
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
-- the caller has written. If that could keep it from ever starting, the enqueue is deferred instead.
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
        perform queued.wake(new.name);
        perform from queued.pending  -- A row with no xmax has never been locked.
        where id = job and xmax <> 0 and due_at < clock_timestamp() - interval '2 s';
        if found and queued.is_contended(job) then
            perform queued.defer_enqueue(job, new.id, new, body);
            return job;
        end if;
        perform from queued.pending where id = job for key share;
        if found or not exists (select from queued.outcome where id = job) then
            return job;
        end if;
    end loop;
end $$;
