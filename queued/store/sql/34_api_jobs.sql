-- The API for enqueueing, cancelling, signalling and rescheduling.

-- Stores jobs and returns their ids in order. The lock makes a call wait for a migration that is
-- under way, and then use the new queued.store_jobs.
--
-- PL/pgSQL gives the collation of a call's arguments to all text variables, and so to each function
-- that they are passed to. One COLLATE in a call keeps the caller's collation out of all of them.
create function queued.submit(
    name text, payloads text[], max_attempts integer default null, run_at timestamptz default null,
    delay interval default null, priority integer default 0, owner text default null,
    unique_key text default null, serial_key text default null, after bigint[] default null,
    confined boolean default false, caller bigint default null, meta jsonb default null,
    tenant text default null, debounce_key text default null, max_delay interval default null,
    expires interval default null, expires_at timestamptz default null,
    group_key text default null, run_if text default null, queue text default null,
    unique_for interval default null
) returns bigint[] language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('submit');
    return queued.store_jobs(name collate "default", payloads, max_attempts, run_at, delay, priority,
        owner, unique_key, serial_key, after, confined, caller, meta, tenant, debounce_key,
        max_delay, expires, expires_at, group_key, run_if, queue, unique_for);
end $$;

-- The payload may be json, jsonb or text. It is held to what the Python client lets through.
-- This function must not be SECURITY DEFINER: the cast to text may be the caller's own code.
create function queued.enqueue(
    name text, payload anycompatible default '{}'::text, max_attempts integer default null,
    run_at timestamptz default null, delay interval default null, priority integer default 0,
    owner text default null, unique_key text default null, serial_key text default null,
    after bigint[] default null, meta jsonb default null, tenant text default null,
    debounce_key text default null, max_delay interval default null,
    expires interval default null, expires_at timestamptz default null,
    group_key text default null, run_if text default null, queue text default null,
    unique_for interval default null
) returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    body text := coalesce(payload::text, '{}');
begin
    perform queued.payload_bytes(body), queued.check_json('payload', body);
    return (queued.submit(name, array[body], max_attempts, run_at, delay, priority, owner,
        unique_key, serial_key, after, meta => meta, tenant => tenant, debounce_key => debounce_key,
        max_delay => max_delay, expires => expires, expires_at => expires_at,
        group_key => group_key, run_if => run_if, queue => queue, unique_for => unique_for))[1];
end $$;

-- Returns the ids of the jobs that a step has enqueued under this key. If there are none yet, it
-- keeps `new_ids` as those. Either way the key is locked until the commit, so a caller asks first
-- with no ids, and enqueues only if the answer is null.
create function queued.step_enqueue_ids(caller bigint, enqueue_key text, new_ids text) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off as $$
declare
    kept text;
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('step_enqueue_ids');
    insert into queued.step_enqueue as e (job_id, key, ids)
    select id, enqueue_key, new_ids from queued.job where id = caller for key share
    on conflict (job_id, key) do update set ids = coalesce(e.ids, excluded.ids)
    returning ids into kept;
    return coalesce(kept, new_ids);
end $$;

-- Cancels pending jobs and asks running ones to stop. Returns the jobs that it acted on. The lock
-- makes a call wait for a migration that is under way, and then use the new queued.cancel_jobs.
create function queued.cancel_many(ids bigint[], by text default null, force boolean default false)
returns bigint[] language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('cancel_many');
    return queued.cancel_jobs(ids, "by" collate "default", force);
end $$;

-- False if the job was final already, or does not exist.
create function queued.cancel(id bigint, by text default null) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
    return cardinality(queued.cancel_many(array[id], "by")) > 0;
end $$;

-- As cancel_many, for the members of a group that is being cancelled. Whatever the running ones still
-- enqueue into their group is cancelled too.
create function queued.cancel_members(ids bigint[], by text, force boolean) returns bigint[]
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off
set jit = off as $$
declare
    asked bigint[];
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('cancel_members');
    asked := queued.cancel_jobs(ids, "by" collate "default", force);
    update queued.job_state s set cancels_group = true
    where id = any(asked) and (select true from queued.outcome where id = s.id) is null
        and (select group_key from queued.job where id = s.id)  -- A child may be in another group.
            = (select group_key from queued.job where id = ids[1]);
    return asked;
end $$;

-- Stores a signal, and answers as store_signal does. Unlike an error, an answer leaves the caller's
-- transaction usable.
create function queued.submit_signal(id bigint, name text, data text, only_owner text) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('submit_signal');
    return queued.store_signal(id, name collate "default", data, only_owner);
end $$;

-- Sends a signal to a job, and returns whether it was the first of its name. The data may be json,
-- jsonb or text. As with `enqueue`, this function must not be SECURITY DEFINER.
create function queued.signal(id bigint, name text, data anycompatible default null::text)
returns boolean language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    body text := coalesce(data::text, 'null');
    answer text;
begin
    perform queued.payload_bytes(body), queued.check_json('data', body);
    answer := queued.submit_signal(id, name, body collate "default", null);
    if answer = 'missing' then
        raise no_data_found using message = format('There is no job %s.', id);
    elsif answer in ('completed', 'cancelled') then
        raise object_not_in_prerequisite_state using
            message = format('Job %s is %s, so it takes no more signals.', id, answer);
    end if;
    return answer = 'first';
end $$;

-- Reschedules a job, and answers as reschedule_job does.
create function queued.submit_reschedule(
    id bigint, run_at timestamptz, delay interval, priority integer, only_owner text,
    out latest bigint, out problem text
) language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('submit_reschedule');
    select * into latest, problem
    from queued.reschedule_job(id, run_at, delay, priority, only_owner collate "default");
end $$;

-- Changes the time or the priority of a pending job. Returns its id, or that of its latest retry.
create function queued.reschedule(
    id bigint, run_at timestamptz default null, delay interval default null,
    priority integer default null
) returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
    answer record := queued.submit_reschedule(id, run_at, delay, priority, null);
begin
    if answer.latest is null then
        raise no_data_found using message = format('There is no job %s.', id);
    elsif answer.problem is not null then
        raise object_not_in_prerequisite_state using message = answer.problem;
    end if;
    return answer.latest;
end $$;
