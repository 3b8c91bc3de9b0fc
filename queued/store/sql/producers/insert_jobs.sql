-- Stores a copy of `new` for each payload, and returns their ids in order. With a unique key it
-- stores one at most. It locks no row that a daemon waits for, so the caller may stay open for long.
create function queued.insert_jobs(new queued.job, payloads text[], caller bigint default null)
returns bigint[] language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    line text;
    count integer;
    predecessors bigint[];
    holder bigint;
    is_blocked boolean;
    ids bigint[];
begin
    perform queued.advance_ids();
    new.tenant := coalesce(new.tenant, new.owner);
    if num_nonnulls(new.unique_key, new.serial_key, new.schedule_key, new.debounce_key, new.after,
        new.run_if) > 0
    then
        count := cardinality(payloads);
        if new.unique_key is not null and count > 0 then
            new.id := nextval('queued.job_id');
            holder := queued.take_unique_key(new, payloads[1], caller);
            if holder <> new.id then
                perform queued.wake(new.name);
                return array_fill(holder, array[count]);
            end if;
            payloads := payloads[1:1];
            select array_agg(job_id) into predecessors from queued.unique_lock
            where name = new.name and key = new.unique_key and given_up > 0;
        end if;
        line := coalesce(new.serial_key, new.schedule_key,
            queued.debounce_line(new.name, new.owner, new.debounce_key));
        is_blocked := count > 0 and num_nonnulls(line, new.after, predecessors, new.run_if) > 0;
    end if;

    with stored as (
        insert into queued.job (id, created_at, run_at, retry_of, priority, max_attempts, name,
            owner, unique_key, serial_key, after, schedule_key, meta, tenant, expires_at,
            debounce_key, debounce_until, debounce_version, has_own_keys, group_key, has_own_group,
            run_if, failure_of, payload, payload_bytes)
        select id, statement_timestamp(), new.run_at, new.retry_of, new.priority, new.max_attempts,
            new.name, new.owner, new.unique_key, new.serial_key, new.after, new.schedule_key,
            new.meta, new.tenant, new.expires_at, new.debounce_key, new.debounce_until,
            new.debounce_version, new.has_own_keys, new.group_key, new.has_own_group, new.run_if,
            new.failure_of, body::json, bytes
        from (select coalesce(new.id, nextval('queued.job_id')) as id, body,
                  queued.payload_bytes(body) as bytes
              from (select unnest(payloads) as body) given) checked
        returning id, payload_bytes
    ), waiting as (
        insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, name,
            tenant, is_checked, expires_at, has_state, owner)
        select id, greatest(new.run_at, statement_timestamp()),
            case when is_blocked then 'blocked' else queued.wait_state_at(new.run_at) end,
            -new.priority, payload_bytes, new.max_attempts is distinct from 1, new.name,
            coalesce(new.tenant, ''), true, new.expires_at, new.expires_at is not null,
            coalesce(new.owner, '')
        from stored
    )
    select array(select id from stored) into ids;
    if is_blocked then
        perform queued.block(ids, line, new.after, predecessors, new.run_if);
    end if;
    perform queued.wake(new.name);
    return case when holder is null then ids else array_fill(holder, array[count]) end;
end $$;
