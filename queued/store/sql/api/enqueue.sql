-- The payload may be json, jsonb or text. It is held to what the Python client lets through.
-- This function must not be SECURITY DEFINER: the cast to text may be the caller's own code.
create function queued.enqueue(
    name text, payload anycompatible default '{}'::text, max_attempts integer default null,
    run_at timestamptz default null, delay interval default null, priority integer default 0,
    owner text default null, unique_key text default null, serial_key text default null,
    after bigint[] default null, meta jsonb default null, tenant text default null,
    debounce_key text default null, max_delay interval default null,
    expires interval default null, expires_at timestamptz default null,
    group_key text default null, run_if text default null
) returns bigint language plpgsql set search_path = pg_catalog, pg_temp as $$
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
        unique_key, serial_key, after, meta => meta, tenant => tenant, debounce_key => debounce_key,
        max_delay => max_delay, expires => expires, expires_at => expires_at,
        group_key => group_key, run_if => run_if))[1];
end $$;
