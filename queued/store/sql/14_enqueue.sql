-- Checks the options of an enqueue, and passes it on by its kind of key.

-- The parents as they are stored: in the order given, each once. It locks them against retention
-- until the caller commits. With `only_owner`, other owners' jobs do not exist.
create function queued.checked_parents(after bigint[], only_owner text) returns bigint[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_variable
declare
    named bigint[] := after || array(
        select latest_id from queued.latest_jobs where id = any(after));
    missing bigint;
begin
    perform queued.require_recent_snapshot();
    select parent into missing from (
        select unnest(named)
        except
        select id from (
            select id from queued.job
            where id = any(named) and (only_owner is null or owner = only_owner)
            for key share) reachable
    ) unreachable(parent) order by 1 limit 1;
    if found then
        perform queued.refuse('after', format(
            'after names job %s, which does not exist.', coalesce(missing::text, 'NULL')));
    end if;
    return nullif(array(
        select id from unnest(after) with ordinality given(id, place) group by id
        order by min(place)), '{}');
end $$;

-- True if `parent` is in an owner's own group of this key, and otherwise NULL. The jobs that it
-- enqueues then stay out of the unconfined clients' group of the same key.
create function queued.inherits_own_group(parent bigint, key text) returns boolean
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    return (select case when group_key = key then has_own_group end
            from queued.job where id = parent);
end $$;

-- Whether a job that `parent` enqueues for `wanted_owner` has its keys in that owner's key space.
-- It does if the parent has the same owner and that key space. A job from schema 1 shows its key
-- space only in its keys.
create function queued.inherits_own_keys(parent bigint, wanted_owner text) returns boolean
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    return (select owner = wanted_owner
            and (has_own_keys or not starts_with(coalesce(unique_key, serial_key), chr(31)))
        from queued.job where id = parent) is true;
end $$;

-- Refuses options that are out of range, or that do not go together.
create function queued.check_options(
    new record, jobs integer, max_delay interval, unique_for interval
) returns void language plpgsql as $$
declare
    other_key text := case when new.unique_key is not null then 'unique_key'
        when new.serial_key is not null then 'serial_key' when new.after is not null then 'after' end;
begin
    if new.max_attempts not between 1 and 10000 then
        perform queued.refuse('max_attempts', 'max_attempts must be from 1 to 10000.');
    elsif new.priority not between -1000000000 and 1000000000 then
        perform queued.refuse('priority', 'priority must be from -1000000000 to 1000000000.');
    elsif cardinality(new.after) > 100000 or cardinality(new.after)::bigint * jobs > 1e7 then
        perform queued.refuse('after', 'after takes at most 100,000 jobs, and 10,000,000 over '
            'all the jobs of one call. Put one job between the two groups.');
    elsif new.run_at not between '1970-01-01 00:00Z' and '9000-01-01 00:00Z' then
        perform queued.refuse('run_at', 'run_at must be between the years 1970 and 9000.');
    elsif new.debounce_key is null and max_delay is not null then
        perform queued.refuse('max_delay', 'max_delay needs a debounce_key.');
    elsif new.unique_key is null and unique_for is not null then
        perform queued.refuse('unique_for', 'unique_for needs a unique_key.');
    elsif new.debounce_key is not null and other_key is not null then
        perform queued.refuse(other_key, format('Give debounce_key or %s, not both.', other_key));
    end if;
    perform queued.check_duration('unique_for', unique_for) where unique_for is not null;
    perform queued.check_text(field, value, 200) from (values
        ('owner', new.owner), ('tenant', new.tenant), ('unique_key', new.unique_key),
        ('serial_key', new.serial_key), ('debounce_key', new.debounce_key),
        ('group_key', new.group_key), ('queue', new.queue)) given(field, value)
    where value is not null;
end $$;

-- Stores the jobs of an enqueue, and returns their ids in order. With `confined`, keys and parents
-- reach only the owner's own jobs. `caller` is the running job that is enqueuing, if any.
create function queued.store_jobs(
    name text, payloads text[], max_attempts integer default null, run_at timestamptz default null,
    delay interval default null, priority integer default 0, owner text default null,
    unique_key text default null, serial_key text default null, after bigint[] default null,
    confined boolean default false, caller bigint default null, meta jsonb default null,
    tenant text default null, debounce_key text default null, max_delay interval default null,
    expires interval default null, expires_at timestamptz default null,
    group_key text default null, run_if text default null, queue text default null,
    unique_for interval default null, parent_id bigint default null
) returns bigint[] language plpgsql as $$
declare
    new queued.job;
    jobs integer;
    scope text;
    ids bigint[];
begin
    if name is null or name = '' or length(name) > 200 then
        perform queued.refuse('name', 'name must be 1 to 200 characters long.');
    end if;
    new.name := name;
    new.parent_id := parent_id;
    new.priority := coalesce(priority, 0);
    new.run_at := coalesce(run_at, statement_timestamp() + delay, statement_timestamp());
    -- PL/pgSQL sets each expression up again in each transaction, so a plain job skips the rest.
    if new.priority = 0 and confined is not true and num_nonnulls(max_attempts, run_at, delay,
        owner, unique_key, serial_key, after, meta, tenant, debounce_key, max_delay, expires,
        expires_at, group_key, run_if, queue, unique_for) = 0
    then
        return queued.insert_jobs(new, payloads);
    elsif run_at is not null and delay is not null then
        perform queued.refuse('delay', 'Give run_at or delay, not both.');
    end if;
    select max_attempts, owner, tenant, unique_key, serial_key, debounce_key, group_key, after,
        queue, coalesce(cardinality(payloads), 0)
    into new.max_attempts, new.owner, new.tenant, new.unique_key, new.serial_key, new.debounce_key,
        new.group_key, new.after, new.queue, jobs;
    perform queued.check_options(new, jobs, max_delay, unique_for);
    if confined or owner is not null and caller is not null
        and queued.inherits_own_keys(caller, owner)
    then
        new.has_own_keys := true;
    end if;
    scope := case when new.has_own_keys then owner else '' end || chr(31);
    select scope || unique_key, scope || serial_key, scope || debounce_key,
        case when after is not null
            then queued.checked_parents(after, case when confined then owner end) end,
        case when meta is not null then queued.checked_meta(meta) end,
        case when group_key is not null
            then new.has_own_keys or queued.inherits_own_group(caller, group_key) end,
        case when run_if is not null then queued.checked_run_if(run_if, after) end,
        case when num_nonnulls(expires, expires_at) > 0
            then queued.checked_expiry(expires, expires_at) end,
        statement_timestamp() + unique_for
    into new.unique_key, new.serial_key, new.debounce_key, new.after, new.meta, new.has_own_group,
        new.run_if, new.expires_at, new.unique_until;
    ids := case  -- With a key, all the payloads get one id.
        when jobs = 0 or unique_key is null and debounce_key is null
            then queued.insert_jobs(new, payloads)
        when unique_key is not null
            then array_fill(queued.enqueue_unique(new, payloads[1], caller), array[jobs])
        else array_fill(queued.enqueue_debounced(new, payloads[jobs], max_delay), array[jobs]) end;
    if group_key is not null and caller is not null then
        perform queued.follow_group(caller, ids);
    end if;
    return ids;
end $$;

-- Returns `job_id`, or fails the statement that has just stored that job if its owner now has more
-- than `max_pending` pending jobs. An older job, as a unique key returns, adds nothing and passes.
--
-- The lock is held until the commit, so each count sees every job that an earlier one let in.
create function queued.within_backlog(job_id bigint, max_pending integer) returns bigint
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    its_owner text collate "C" :=
        (select owner from queued.job where id = job_id and created_at = statement_timestamp());
begin
    if its_owner is not null and max_pending is not null then
        perform pg_advisory_xact_lock('queued.pending'::regclass::integer, hashtext(its_owner));
        perform from queued.pending where owner = its_owner and owner <> ''
        offset max_pending limit 1;
        if found then
            raise sqlstate 'QD429' using message = format(
                'The limit of pending jobs (max_pending) is %s. Try again when one has started.',
                max_pending);
        end if;
    end if;
    return job_id;
end $$;
