-- Errors, and the checks of values that producers give.

create function queued.refuse(field text, problem text) returns integer language plpgsql as $$
begin
    raise invalid_parameter_value using message = problem, column = field;
end $$;

create function queued.refuse_move(job bigint, move text) returns void language plpgsql as $$
begin
    raise check_violation using message = format('Job %s cannot go from %s.', job, move);
end $$;

-- Raises the error for a schema that is not the one that the caller saw earlier. It is `stable`, so
-- a condition that calls it is tested before the query that it guards.
create function queued.refuse_replaced() returns boolean language plpgsql stable as $$
begin
    raise undefined_table using message = 'the queue''s schema was replaced, as by a restore';
end $$;

-- Each SECURITY DEFINER function of the API calls this first, with its own name.
--
-- `pg_restore --no-acl` opens every function to PUBLIC, which shows in an internal one being open.
-- Until `queued migrate` has closed them, only the owner and roles with a grant of their own pass.
create function queued.require_grant(api_function name) returns void language plpgsql stable as $$
begin
    if not has_function_privilege('public', 'queued.store_jobs'::regproc::oid, 'execute') then
        return;
    end if;
    perform from pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    where proname = api_function
        and pronamespace = (select pronamespace from pg_proc where oid = 'queued.store_jobs'::regproc)
        -- current_user is the owner here.
        and pg_has_role(coalesce(nullif(current_setting('role'), 'none'), session_user),
            nullif(grantee, 0), 'usage');
    if not found then
        raise insufficient_privilege using message = format(
            'permission denied for function %s: the queue''s privileges were lost, as by '
            'pg_restore --no-acl, and `queued migrate` restores them', api_function);
    end if;
end $$;

-- A snapshot from before migration 2 sees none of the rows that it moved, so it would take a
-- finished job for a running one, and a pending job for one that does not exist.
create function queued.require_recent_snapshot() returns void language plpgsql as $$
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        if not exists (select from queued.migration where version = 2) then
            raise serialization_failure using
                message = 'the queue was upgraded after this transaction began';
        end if;
    end if;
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

-- model/units.py has the same limit, and also counts a year as 365.25 days.
create function queued.check_duration(field text, value interval) returns void
language plpgsql as $$
begin
    if date_part('epoch', value) not between 0 and 100 * 365.25 * 86400 then
        perform queued.refuse(field, field || ' must be from zero to 100 years.');
    end if;
end $$;

-- The time at which a new job expires, from either of the two ways to give it.
create function queued.checked_expiry(expires interval, expires_at timestamptz) returns timestamptz
language plpgsql as $$
begin
    if expires is not null and expires_at is not null then
        perform queued.refuse('expires', 'Give expires or expires_at, not both.');
    elsif expires_at not between '1970-01-01 00:00Z' and '9000-01-01 00:00Z' then
        perform queued.refuse('expires_at', 'expires_at must be between the years 1970 and 9000.');
    end if;
    perform queued.check_duration('expires', expires);
    return coalesce(expires_at, statement_timestamp() + expires);
end $$;

-- Returns `meta` as it is stored. model/meta.py has the same limits.
create function queued.checked_meta(meta jsonb) returns jsonb language plpgsql as $$
begin
    if jsonb_typeof(meta) <> 'object' or meta @? 'strict $.* ? (@.type() != "string")' then
        perform queued.refuse('meta', 'meta must be an object of strings, as {"request_id": "r-17"}.');
    elsif exists (select from jsonb_object_keys(meta) key where length(key) not between 1 and 100) then
        perform queued.refuse('meta', 'A key of meta must be a string of 1 to 100 characters.');
    elsif (select count(*) > 32 or sum(octet_length(key || value)) > 4096 from jsonb_each_text(meta)) then
        perform queued.refuse('meta', 'meta takes at most 32 keys, and 4096 bytes of keys and values.');
    end if;
    return nullif(meta, '{}');
end $$;

-- The condition as it is stored: NULL for the default.
create function queued.checked_run_if(run_if text, after bigint[]) returns text
language plpgsql as $$
begin
    if run_if not in ('all_completed', 'any_failed', 'all_finished') then
        perform queued.refuse('run_if',
            'run_if must be one of: all_completed, any_failed, all_finished.');
    elsif after is null then
        perform queued.refuse('run_if', 'run_if needs after.');
    end if;
    return nullif(run_if, 'all_completed');
end $$;

create function queued.payload_bytes(body text) returns integer language sql
    return case when octet_length(body) <= 16 * 1024 * 1024 then octet_length(body)
        else queued.refuse('payload', 'A payload must be JSON of at most 16 MiB.') end;

-- Holds JSON that comes from SQL to what the Python client lets through.
create function queued.check_json(field text, body text) returns void language plpgsql
set search_path = pg_catalog, pg_temp as $$
declare
    parsed jsonb := body::jsonb;  -- unlike json, it refuses NUL and lone surrogates
begin
    if parsed @? 'strict $.**{200} ? (@.type() == "array" || @.type() == "object")' then
        perform queued.refuse(field, format('The %s may be nested at most 200 levels deep.', field));
    elsif parsed @? 'strict $.** ? (@.type() == "number" && @.abs() > 1.7976931348623157e308)' then
        perform queued.refuse(field, format('A number in the %s is too large. Send it as text.', field));
    end if;
end $$;
