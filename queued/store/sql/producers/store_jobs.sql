-- Checks the options of an enqueue, and stores its jobs. With `confined`, keys and parents reach
-- only the owner's own jobs. `caller` is the running job that is enqueuing, if any.
create function queued.store_jobs(
    name text, payloads text[], max_attempts integer default null, run_at timestamptz default null,
    delay interval default null, priority integer default 0, owner text default null,
    unique_key text default null, serial_key text default null, after bigint[] default null,
    confined boolean default false, caller bigint default null, meta jsonb default null,
    tenant text default null, debounce_key text default null, max_delay interval default null,
    expires interval default null, expires_at timestamptz default null,
    group_key text default null, run_if text default null
) returns bigint[] language plpgsql as $$
declare
    new queued.job;
    scope text;
begin
    if name is null or name = '' or length(name) > 200 then
        perform queued.refuse('name', 'name must be 1 to 200 characters long.');
    end if;
    new.name := name;
    new.priority := coalesce(priority, 0);
    new.run_at := coalesce(run_at, statement_timestamp() + delay, statement_timestamp());
    -- PL/pgSQL sets each expression up again in each transaction, so a plain job skips the rest.
    if new.priority = 0 and confined is not true and num_nonnulls(max_attempts, run_at, delay,
        owner, unique_key, serial_key, after, meta, tenant, debounce_key, max_delay, expires,
        expires_at, group_key, run_if) = 0
    then
        return queued.insert_jobs(new, payloads);
    end if;
    if max_attempts not between 1 and 10000 then
        perform queued.refuse('max_attempts', 'max_attempts must be from 1 to 10000.');
    elsif priority not between -1000000000 and 1000000000 then
        perform queued.refuse('priority', 'priority must be from -1000000000 to 1000000000.');
    elsif run_at is not null and delay is not null then
        perform queued.refuse('delay', 'Give run_at or delay, not both.');
    elsif cardinality(after) > 100000 or cardinality(after)::bigint * cardinality(payloads) > 1e7 then
        perform queued.refuse('after', 'after takes at most 100,000 jobs, and 10,000,000 over '
            'all the jobs of one call. Put one job between the two groups.');
    elsif new.run_at not between '1970-01-01 00:00Z' and '9000-01-01 00:00Z' then
        perform queued.refuse('run_at', 'run_at must be between the years 1970 and 9000.');
    end if;
    if num_nonnulls(owner, tenant, unique_key, serial_key) > 0 then
        perform queued.check_text('owner', owner, 200), queued.check_text('tenant', tenant, 200),
            queued.check_text('unique_key', unique_key, 200),
            queued.check_text('serial_key', serial_key, 200);
    end if;
    if after is not null then
        perform queued.require_recent_snapshot();
        new.after := queued.checked_parents(after, case when confined then owner end);
    end if;
    if meta is not null then
        new.meta := queued.checked_meta(meta);
    end if;
    if confined or owner is not null and caller is not null
        and queued.inherits_own_keys(caller, owner)
    then
        new.has_own_keys := true;
    end if;
    if group_key is not null then
        perform queued.check_text('group_key', group_key, 200);
        new.group_key := group_key;
        new.has_own_group := new.has_own_keys or queued.inherits_own_group(caller, group_key);
    end if;
    if run_if is not null then
        new.run_if := queued.checked_run_if(run_if, after);
    end if;
    scope := case when new.has_own_keys then owner else '' end || chr(31);
    new.max_attempts := max_attempts;
    new.owner := owner;
    new.tenant := tenant;
    new.unique_key := scope || unique_key;
    new.serial_key := scope || serial_key;
    if num_nonnulls(expires, expires_at) > 0 then
        new.expires_at := queued.checked_expiry(expires, expires_at);
    end if;
    if num_nonnulls(debounce_key, max_delay) > 0 then
        perform queued.check_text('debounce_key', debounce_key, 200);
        new.debounce_key := scope || debounce_key;
        return queued.store_debounced(new, payloads, max_delay);
    end if;
    return queued.insert_jobs(new, payloads, caller);
end $$;
