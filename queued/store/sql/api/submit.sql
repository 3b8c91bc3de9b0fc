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

    perform queued.advance_ids();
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
