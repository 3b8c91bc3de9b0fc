-- The one place where jobs become final. `ids` must be ascending; the other arrays run beside it,
-- and may be NULL where nothing is to be said (no state means completed). A job whose claim is not
-- the given one is left alone. Returns the ids that were left.
--
-- Statistics often call `live` empty, and then a join with it is planned in quadratic time. So
-- here and elsewhere, rows are found by `id = any(...)` and their values by binary search.
create function queued.archive(
    ids bigint[], claims bigint[], durations_ms real[], results json[],
    states queued.state[] default null, messages text[] default null,
    out refused bigint[], out unblocks boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    moved_ids bigint[];
    keyed queued.ended[];
    children bigint[];
begin
    -- A slice is a flat array. The variable itself would be flattened again for each row.
    with gone as (
        delete from queued.live
        where id = any(ids) and claim is not distinct from claims[width_bucket(id, (select ids[:]))]
        returning *, width_bucket(id, (select ids[:])) as place
    ), moved as (
        insert into queued.history (
            id, created_at, run_at, started_at, finished_at, cancel_requested_at, claim, retry_of,
            percent, state, left_state, priority, attempts, own_max_attempts, max_attempts,
            duration_ms, name, host, owner, unique_key, serial_key, after, cancel_requested_by,
            phase, message, payload, result)
        select id, created_at, run_at, started_at, statement_timestamp(), cancel_requested_at,
            claim, retry_of, percent, coalesce(states[place], 'completed'), state, priority,
            attempts, own_max_attempts, max_attempts, durations_ms[place], name, host, owner,
            unique_key, serial_key, after, cancel_requested_by, phase, messages[place], payload,
            results[place]
        from gone
        returning id, name, state, duration_ms, serial_key, after is not null as child,
            date_part('epoch', started_at - greatest(run_at, created_at)) as waited_s
    ), counted as (
        insert into queued.tally as t
        select date_trunc('minute', statement_timestamp()), name, state,
            coalesce(width_bucket(duration_ms, queued.duration_bounds_ms()), -1),
            pg_backend_pid(), count(*), coalesce(sum(duration_ms::float8), 0),
            greatest(sum(waited_s) * 1000, 0)
        from moved group by 2, 3, 4
        on conflict (period, name, state, bucket, writer) do update set
            jobs = t.jobs + excluded.jobs,
            duration_ms = t.duration_ms + excluded.duration_ms,
            waited_ms = t.waited_ms + excluded.waited_ms
    )
    select array_agg(id),
        array_agg((id, state = 'completed', serial_key)::queued.ended)
            filter (where serial_key is not null),
        array_agg(id) filter (where child)
    into moved_ids, keyed, children from moved;

    refused := '{}';
    if cardinality(moved_ids) is distinct from cardinality(ids) then
        refused := array(select unnest(ids) except select unnest(moved_ids));
    end if;
    if children is not null then
        delete from queued.blocker where child_id = any(children);
    end if;
    if keyed is not null then
        insert into queued.ended select * from unnest(keyed);
    end if;
    -- A statement of its own, to see the blockers of a queued.unblock that the delete waited for.
    unblocks := keyed is not null;
    if exists (select from queued.blocker where parent_id between ids[1] and ids[cardinality(ids)])
    then
        insert into queued.ended (id, completed)
        select parent, coalesce(states[width_bucket(parent, ids)], 'completed') = 'completed'
        from unnest(moved_ids) parent,
            lateral (select from queued.blocker where parent_id = parent limit 1) awaited
        on conflict do nothing;
        unblocks := unblocks or found;
    end if;
end $$;
