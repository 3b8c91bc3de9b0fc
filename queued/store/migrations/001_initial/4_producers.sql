-- What applications call. These run with their owner's rights, so that `queued grant` needs to
-- open no table.

create function queued.refuse(field text, problem text) returns integer language plpgsql as $$
begin
    raise invalid_parameter_value using message = problem, column = field;
end $$;

create function queued.check_text(field text, value text, longest integer) returns void
language plpgsql as $$
begin
    if value = '' or length(value) > longest or strpos(value, chr(31)) > 0 then
        perform queued.refuse(field, format(
            '%s must be 1 to %s characters long, without the unit separator (U+001F).',
            field, longest));
    end if;
end $$;

create function queued.payload_bytes(body text) returns integer language sql
    return case when octet_length(body) <= 16 * 1024 * 1024 then octet_length(body)
        else queued.refuse('payload', 'A payload must be JSON of at most 16 MiB.') end;

create function queued.key_holder(job_name text, held_key text) returns bigint language plpgsql
set enable_seqscan = off as $$
begin
    return (select id from queued.live where name = job_name and unique_key = held_key);
end $$;

create function queued.reachable(job bigint, only_owner text) returns boolean language plpgsql stable
set enable_seqscan = off as $$
begin
    return coalesce(
        (select only_owner is null or owner = only_owner from queued.jobs where id = job), false);
end $$;

-- Wakes the daemons that serve `name`, or all of them for '', if any is asleep.
create function queued.wake(name text) returns void language plpgsql as $$
begin
    if pg_sequence_last_value('queued.notify_until') > date_part('epoch', clock_timestamp()) * 1000
    then
        perform pg_notify(left('queued.wake', 63), name);
    end if;
end $$;

-- Stores jobs and returns their ids in order. It locks no other job, so the caller's transaction
-- may stay open for long. With `confined`, keys and parents reach only the owner's own jobs.
create function queued.submit(
    name text, payloads text[], max_attempts integer default null, run_at timestamptz default null,
    delay interval default null, priority integer default 0, owner text default null,
    unique_key text default null, serial_key text default null, after bigint[] default null,
    confined boolean default false
) returns bigint[] language plpgsql security definer
set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_variable
declare
    ids bigint[];
    gate queued.gate;
    missing bigint;
    holder bigint;
    scope text;
begin
    if name is null or name = '' or length(name) > 200 then
        perform queued.refuse('name', 'name must be 1 to 200 characters long.');
    elsif max_attempts not between 1 and 10000 then
        perform queued.refuse('max_attempts', 'max_attempts must be from 1 to 10000.');
    elsif priority not between -1000000000 and 1000000000 then
        perform queued.refuse('priority', 'priority must be from -1000000000 to 1000000000.');
    elsif run_at is not null and delay is not null then
        perform queued.refuse('delay', 'Give run_at or delay, not both.');
    end if;
    run_at := coalesce(run_at, statement_timestamp() + delay, statement_timestamp());
    if run_at not between '1970-01-01 00:00Z' and '9000-01-01 00:00Z' then
        perform queued.refuse('run_at', 'run_at must be between the years 1970 and 9000.');
    end if;
    gate := queued.open_gate(run_at);

    if num_nonnulls(owner, unique_key, serial_key, after) > 0 then
        perform queued.check_text('owner', owner, 200),
            queued.check_text('unique_key', unique_key, 200),
            queued.check_text('serial_key', serial_key, 200);
        scope := case when confined then owner else '' end || chr(31);
        unique_key := scope || unique_key;
        serial_key := scope || serial_key;
        if cardinality(after) > 100000 or cardinality(after)::bigint * cardinality(payloads) > 1e7
        then
            perform queued.refuse('after', 'after takes at most 100,000 jobs, and 10,000,000 over '
                'all the jobs of one call. Put one job between the two groups.');
        end if;
        if after is not null then
            after := nullif(array(select distinct unnest(after) order by 1), '{}');
            select parent into missing from unnest(after) parent
            where not queued.reachable(parent, case when confined then owner end) limit 1;
            if found then
                perform queued.refuse('after', format(
                    'after names job %s, which does not exist.', coalesce(missing::text, 'NULL')));
            end if;
        end if;
        if serial_key is not null or after is not null then
            gate := 'unchecked';
        end if;
    end if;

    -- Two inserts, because ON CONFLICT would make every plain job pay for a speculative one.
    if unique_key is null then
        with stored as (
            insert into queued.live (run_at, gate, priority, own_max_attempts, max_attempts, bytes,
                name, owner, serial_key, after, payload)
            select run_at, gate, coalesce(priority, 0), max_attempts, max_attempts,
                queued.payload_bytes(given.body), name, owner, serial_key, after, given.body::json
            from (select unnest(payloads) as body) given
            returning live.id
        )
        select array_agg(stored.id) into ids from stored;
    elsif cardinality(payloads) > 0 then
        -- The job that holds the key may finish between the insert and the select; then try again.
        while holder is null loop
            insert into queued.live (run_at, gate, priority, own_max_attempts, max_attempts, bytes,
                name, owner, unique_key, serial_key, after, payload)
            values (run_at, gate, coalesce(priority, 0), max_attempts, max_attempts,
                queued.payload_bytes(payloads[1]), name, owner, unique_key, serial_key, after,
                payloads[1]::json)
            on conflict do nothing returning live.id into holder;
            holder := coalesce(holder, queued.key_holder(name, unique_key));
        end loop;
        ids := array_fill(holder, array[cardinality(payloads)]);
    end if;
    perform queued.wake(name);
    return coalesce(ids, '{}');
end $$;

-- The payload may be json, jsonb or text. It is held to what the Python client lets through.
create function queued.enqueue(
    name text, payload anycompatible default '{}'::text, max_attempts integer default null,
    run_at timestamptz default null, delay interval default null, priority integer default 0,
    owner text default null, unique_key text default null, serial_key text default null,
    after bigint[] default null
) returns bigint language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    body text := coalesce(payload::text, '{}');
    parsed jsonb;
begin
    perform queued.payload_bytes(body);
    parsed := body::jsonb;  -- unlike json, it refuses NUL and lone surrogates
    if parsed @? 'strict $.**{200} ? (@.type() == "array" || @.type() == "object")' then
        perform queued.refuse('payload', 'A payload may be nested at most 200 levels deep.');
    elsif parsed @? 'strict $.** ? (@.type() == "number" && @.abs() > 1.7976931348623157e308)' then
        perform queued.refuse('payload', 'A number in the payload is too large. Send it as text.');
    end if;
    return (queued.submit(name, array[body], max_attempts, run_at, delay, priority, owner,
                          unique_key, serial_key, after))[1];
end $$;

-- Cancels pending jobs and asks running ones to stop. Returns the jobs that it acted on.
create function queued.cancel_many(ids bigint[], by text default null, force boolean default false)
returns bigint[] language plpgsql security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    asked bigint[];
    pending bigint[];
begin
    perform queued.check_text('by', "by", 200);
    with marked as (
        update queued.live set
            state = case state when 'pending' then state else 'cancel_requested' end,
            cancel_requested_at = coalesce(cancel_requested_at, statement_timestamp()),
            cancel_requested_by = coalesce(cancel_requested_by, "by", session_user),
            forced = forced or coalesce(force, false)
        where id = any(array(select id from queued.live where id = any(ids) order by id for update))
        returning id, state
    )
    select coalesce(array_agg(id), '{}'), array_agg(id order by id) filter (where state = 'pending')
    into asked, pending from marked;
    if pending is not null then
        perform queued.archive(pending, null, null, null,
            array_fill('cancelled'::queued.state, array[cardinality(pending)]),
            array_fill('The job was cancelled.'::text, array[cardinality(pending)]));
        -- The caller's snapshot may be older than the blockers of jobs that wait for these.
        if current_setting('transaction_isolation') <> 'read committed' then
            insert into queued.ended (id, completed) select unnest(pending), false
            on conflict do nothing;
        end if;
        perform queued.wake('');
    end if;
    return asked;
end $$;

-- False if the job was final already, or does not exist.
create function queued.cancel(id bigint, by text default null) returns boolean language sql
    security definer set search_path = pg_catalog, pg_temp
    return cardinality(queued.cancel_many(array[id], "by")) > 0;

-- A job's newest retry, or the job itself.
create function queued.latest_retry(job bigint) returns bigint language plpgsql stable as $$
declare
    next_job bigint;
begin
    loop
        select retried_as into next_job from queued.history where id = job;
        exit when next_job is null;
        job := next_job;
    end loop;
    return job;
end $$;

-- Runs a failed or cancelled job again as a new job, once. Where it cannot, `problem` says why.
create function queued.retry(
    job bigint, new_priority integer, delay interval, out new_job bigint, out problem text
) language plpgsql set enable_seqscan = off as $$
declare
    was queued.history;
    parents bigint[];
    parent bigint;
begin
    select * into was from queued.history where id = job for update;
    new_job := was.retried_as;
    if was.state is null or was.state = 'completed' then
        problem := format('Job %s is %s; only a failed or cancelled job can be retried.',
            job, coalesce((select state::text from queued.jobs where id = job), 'gone'));
    end if;
    if new_job is not null or problem is not null then
        return;
    end if;
    if was.after is not null then
        parents := array(select distinct queued.latest_retry(p) from unnest(was.after) p order by 1);
        select p into parent from unnest(parents) p where coalesce(
            (select state in ('failed', 'cancelled') from queued.jobs where id = p), true) limit 1;
        if found then
            problem := format('Job %s waits for job %s, which did not complete or is no longer '
                'kept. Retry that one first.', job, parent);
            return;
        end if;
    end if;
    -- While a live job holds the unique key, that job is the retry.
    new_job := (queued.submit(
        was.name, array[was.payload::text], was.own_max_attempts, null, delay,
        coalesce(new_priority, was.priority), was.owner, queued.bare_key(was.unique_key),
        queued.bare_key(was.serial_key), parents,
        coalesce(not starts_with(coalesce(was.unique_key, was.serial_key), chr(31)), false)))[1];
    update queued.live set retry_of = job
    where id = new_job and retry_of is null and created_at = statement_timestamp();
    update queued.history set retried_as = new_job where id = job;
end $$;
