-- Daemons carry out the enqueues that could not lock the waiting job, or had to leave it unlocked.

-- If `waiting` is still pending, its run will see what the producer committed. Otherwise a new job
-- has to follow. False if a lock is in the way.
create function queued.apply_unique(waiting bigint, new record) returns boolean
language plpgsql set lock_timeout = '5ms' as $$
begin
    perform from queued.pending where id = waiting for key share;
    if found then
        insert into queued.job_state as s (id, is_contended) values (waiting, true)
        on conflict (id) do update set is_contended = true where not s.is_contended;
    else
        perform queued.enqueue_unique(new, new.payload::text, (
            select id from queued.jobs_of_key(new.name, new.unique_key)
            where wait_state is null limit 1));
    end if;
    return true;
exception when lock_not_available then
    return false;
end $$;

-- False if a lock is in the way.
create function queued.apply_debounced(new record) returns boolean language plpgsql as $$
declare
    job bigint;
begin
    new.id := nextval('queued.job_id');
    job := queued.store_debounced(new, new.payload::text, '1ms');
    return job = new.id or queued.update_waiting(job, new, new.payload::text);
end $$;

-- Carries out the newest of a job's deferred enqueues, and deletes them all. False if a lock is in
-- the way. It relies on the planner settings of apply_deferred.
create function queued.apply_newest(waiting bigint) returns boolean language plpgsql as $$
declare
    -- A transaction that is cancelling the job holds its requests.
    versions bigint[] := array(
        select version from queued.deferred_enqueue where job_id = waiting order by version desc
        for update skip locked);
    request queued.deferred_enqueue;
    new queued.job;
begin
    select * into request from queued.deferred_enqueue
    where job_id = waiting and version = versions[1];
    if not found then
        return false;
    end if;
    new := jsonb_populate_record(null::queued.job, request.options);
    new.payload := request.payload;
    if not (case when new.unique_key is not null then queued.apply_unique(waiting, new)
        else queued.apply_debounced(new) end)
    then
        return false;
    end if;
    delete from queued.deferred_enqueue where job_id = waiting and version = any(versions);
    return true;
end $$;

-- Carries out the enqueues that were deferred for the jobs after `after_id`. Returns for how many
-- jobs it did so, and where to go on, or NULL at the end. One open transaction may hold thousands
-- of the keys, and each costs a short wait, so a call ends after 20 ms.
create function queued.apply_deferred(after_id bigint, out done integer, out last_id bigint)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    deadline timestamptz := clock_timestamp() + interval '20 ms';
begin
    done := 0;
    last_id := after_id;
    loop
        last_id := (select job_id from queued.deferred_enqueue where job_id > last_id
                    order by job_id limit 1);
        exit when last_id is null;
        done := done + queued.apply_newest(last_id)::integer;
        exit when clock_timestamp() > deadline;
    end loop;
end $$;
