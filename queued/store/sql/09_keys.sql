-- What unique and debounce keys share. Each job with such a key has a row in `job_key`, and the
-- jobs of one key run one at a time: `unblock` releases one only while all the others are blocked.
--
-- At most one row of a key is its holder. A producer makes its new job the holder, so that others
-- who would also store one wait for its commit, and then find that job.

-- The key as `job_key` has it. A debounce key is separate for each owner, and begins with a
-- separator of its own, which no unique key does.
create function queued.key_of(job record) returns text language plpgsql immutable as $$
begin
    return case
        when job.debounce_key is null then job.unique_key
        when starts_with(job.debounce_key, chr(31))
            then repeat(chr(31), 2) || coalesce(job.owner, '') || job.debounce_key
        else chr(31) || job.debounce_key end;
end $$;

-- The jobs of a key that may still run: those that are neither finished nor expired. `wait_state`
-- is NULL for one that is running. It is inlined, so it runs under its caller's planner settings.
create function queued.jobs_of_key(handler text, its_key text)
returns table (id bigint, wait_state queued.wait_state) language sql stable as $$
    select k.job_id, p.wait_state from queued.job_key k
    left join lateral (select * from queued.pending p where p.id = k.job_id offset 0) p on true
    where k.name = handler and k.key = its_key
        and (select true from queued.outcome o where o.id = k.job_id) is null
        and (p.expires_at <= statement_timestamp()) is not true
$$;

-- The completed job that keeps a unique key, because its unique_for has not ended. Of several, it is
-- the one whose time ends last. It is inlined too.
create function queued.keeper_of_key(handler text, its_key text)
returns table (id bigint) language sql stable as $$
    select k.job_id from queued.job_key k,
        lateral (select unique_until from queued.job j where j.id = k.job_id offset 0) j
    where k.name = handler and k.key = its_key and j.unique_until > statement_timestamp()
        and (select o.state = 'completed' from queued.outcome o where o.id = k.job_id)
    order by j.unique_until desc, k.job_id desc limit 1
$$;

create function queued.holder_of(new record) returns bigint language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    return (select job_id from queued.job_key
            where name = new.name and key = queued.key_of(new) and is_holder);
end $$;

-- Makes `new` the holder of its key in the place of `former`, which may be NULL. False if another
-- job has become the holder.
create function queued.take_key(new record, former bigint) returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    if former is not null then
        update queued.job_key set is_holder = false where job_id = former;
    end if;
    insert into queued.job_key (job_id, is_holder, is_debounce, name, key)
    values (new.id, true, new.debounce_key is not null, new.name, queued.key_of(new))
    on conflict (name, key) where is_holder do nothing;
    return found;
end $$;

-- Leaves an enqueue that belongs to a waiting job for a daemon, which carries it out after the
-- commit. This does not keep the job from starting.
create function queued.defer_enqueue(waiting bigint, version bigint, new record, body text)
returns void language plpgsql as $$
begin
    perform queued.payload_bytes(body);
    new.payload := null;
    insert into queued.deferred_enqueue values (waiting, version, to_jsonb(new), body::json);
end $$;
