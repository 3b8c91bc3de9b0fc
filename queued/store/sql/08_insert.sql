-- Stores new jobs, whoever asks: a producer, a retry, a schedule or a failure.

-- A line has the pending jobs of one handler in one queue. In the handler's own queue it has the
-- handler's name. A queue's name cannot hold the separator, so no two lines share a name.
create function queued.line_of(handler text, queue text) returns text language sql immutable
    return case when queue is null and not starts_with(handler, chr(31)) then handler
        else chr(31) || coalesce(queue, '') || chr(31) || handler end;

create function queued.handler_of(line text) returns text language sql immutable
    return case when starts_with(line, chr(31))
        then substr(line, strpos(substr(line, 2), chr(31)) + 2) else line end;

create function queued.queue_of(line text) returns text language sql immutable
    return case when starts_with(line, chr(31)) then split_part(line, chr(31), 2) end;

create function queued.wait_state_at(due_at timestamptz) returns queued.wait_state
language sql stable
    return case when due_at <= statement_timestamp() then 'ready'::queued.wait_state
        else 'scheduled' end;

-- The due_at of a pending job that gets a new time. If it was due and still is, it keeps its place.
create function queued.place_in_line(due_at timestamptz, new_time timestamptz) returns timestamptz
language sql stable
    return case when new_time > statement_timestamp() then new_time
        else least(due_at, statement_timestamp()) end;

-- The size of a job's payload and of its parents' results.
create function queued.bytes_to_claim(payload_bytes integer, parents bigint[]) returns integer
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    if parents is null then
        return payload_bytes;
    end if;
    return (select least(1e9, payload_bytes + coalesce(sum(octet_length(result::text)), 0))
            from queued.parents(parents));
end $$;

-- Records what new jobs wait for: their turn in a line, and their parents. `unblock` then finds out
-- which of those have ended already.
create function queued.block(ids bigint[], line text, parents bigint[], run_if text) returns void
language plpgsql as $$
begin
    if line is not null then
        insert into queued.serial_line (job_id, place, key) select id, id, line from unnest(ids) id;
    end if;
    if parents is not null then
        insert into queued.dependency (child_id, parent_id, must_complete)
        select child, parent, run_if is null from unnest(ids) child, unnest(parents) parent;
        perform queued.add_rechecks('awaited', parents);
    else  -- Of jobs in one line, only the first can be free.
        perform queued.add_rechecks('pending', case when run_if is null then ids[1:1] else ids end);
    end if;
end $$;

-- Stores a copy of `new` for each payload, and returns their ids in order. They are due at their
-- run_at, unless `due` is given. It locks no row that a daemon waits for, so the caller's
-- transaction may stay open for long.
create function queued.insert_jobs(
    new record, payloads text[], waits_for_key boolean default false,
    due timestamptz default null
) returns bigint[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    is_blocked boolean := waits_for_key
        or num_nonnulls(new.serial_key, new.schedule_key, new.after, new.run_if) > 0;
    ids bigint[];
begin
    perform queued.advance_ids();
    with stored as (
        insert into queued.job (id, created_at, run_at, retry_of, priority, max_attempts, name,
            owner, unique_key, serial_key, after, schedule_key, meta, tenant, expires_at,
            debounce_key, debounce_until, debounce_version, has_own_keys, group_key, has_own_group,
            run_if, failure_of, parent_id, queue, unique_until, payload, payload_bytes)
        select id, statement_timestamp(), new.run_at, new.retry_of, new.priority, new.max_attempts,
            new.name, new.owner, new.unique_key, new.serial_key, new.after, new.schedule_key,
            new.meta, coalesce(new.tenant, new.owner), new.expires_at, new.debounce_key,
            new.debounce_until, new.debounce_version, new.has_own_keys, new.group_key,
            new.has_own_group, new.run_if, new.failure_of, new.parent_id, new.queue,
            new.unique_until, body::json, bytes
        from (select coalesce(new.id, nextval('queued.job_id')) as id, body,
                  queued.payload_bytes(body) as bytes
              from (select unnest(payloads) as body) given) checked
        returning id, payload_bytes
    ), waiting as (
        insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, name,
            tenant, is_checked, expires_at, has_state, owner)
        select id, greatest(coalesce(due, new.run_at), statement_timestamp()),
            case when is_blocked then 'blocked'
                else queued.wait_state_at(coalesce(due, new.run_at)) end,
            -new.priority, payload_bytes, new.max_attempts is distinct from 1,
            queued.line_of(new.name, new.queue),
            coalesce(new.tenant, new.owner, ''), true, new.expires_at, new.expires_at is not null,
            coalesce(new.owner, '')
        from stored
    )
    select array(select id from stored) into ids;
    if is_blocked and cardinality(ids) > 0 then
        perform queued.block(ids, coalesce(new.serial_key, new.schedule_key), new.after, new.run_if);
    end if;
    perform queued.wake(queued.wake_name(new.name, new.queue));
    return ids;
end $$;

-- Enqueues the job that reports a final failure or a cancellation, unless it was of such a job.
-- It has no owner, because the owner of the failed job must not be able to cancel it.
create function queued.enqueue_on_failure(failed_id bigint, handler text, message text)
returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    new queued.job;
    payload text;
begin
    select meta, tenant, json_build_object('job_id', id, 'name', name, 'message', message)
    into new.meta, new.tenant, payload
    from queued.job where id = failed_id and failure_of is null;
    if found then
        new.name := handler;
        new.failure_of := failed_id;
        new.priority := 0;
        new.run_at := statement_timestamp();
        insert into queued.job_report select failed_id, unnest(queued.insert_jobs(new, array[payload]))
        on conflict (job_id) do update set report_id = excluded.report_id;
    end if;
end $$;
