-- The rest of a daemon's pass: its epoch, the jobs that fall due, and its next deadlines.

-- A claim commits only once its reply is sent. So one too large for the sockets, to a daemon that
-- is frozen or cut off, would keep its locks for as long as its connection lasts. This undoes it.
create function queued.evict() returns void language plpgsql as $$
begin
    perform pg_terminate_backend(a.pid) from pg_stat_activity a
    where a.wait_event = 'ClientWrite' and a.usename = session_user
        and a.datname = current_database()
        and a.xact_start < now() - (select min(stale_after) / 2 from queued.daemon)
        and a.pid in (select pid from pg_locks
                      where relation = 'queued.daemon'::regclass and mode = 'RowShareLock');
end $$;

-- Waits for the daemon's claims that are still on their way, and bars later ones of earlier epochs.
create function queued.begin_epoch(daemon_id bigint, new_epoch integer) returns void
language plpgsql set lock_timeout = '2s' as $$
begin
    perform queued.evict();
    update queued.daemon set epoch = greatest(epoch, new_epoch)
    where id = (select id from queued.daemon where id = daemon_id for update);
end $$;

-- Makes the jobs whose time has come ready, and returns how many.
create function queued.promote(batch_size integer) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    promoted integer;
begin
    update queued.pending set wait_state = 'ready' where ctid = any(array(
        select ctid from queued.pending
        where wait_state = 'scheduled' and due_at <= statement_timestamp()
        order by due_at limit batch_size for no key update skip locked));
    get diagnostics promoted = row_count;
    if promoted > 0 then
        perform queued.wake('');
    end if;
    return promoted;
end $$;

-- Tells a daemon what its next pass has to do, and when, so that an idle pass is two statements.
-- With `listen_s` it also asks producers for notifications for that long; `was_listening` says
-- whether they were being sent already. A busy daemon that is alone switches them off.
create function queued.next_deadlines(
    asker bigint, listen_s float8, rated text[], rated_per_tenant text[],
    out due_in_s float8, out slot_in_s float8, out unblocks boolean, out stale_in_s float8,
    out oldest_permits_s float8[], out was_listening boolean, out expiry_in_s float8,
    out has_deferred boolean, out has_retried boolean,
    out pause_ends_in_s float8, out last_pause_end float8
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    until_ms bigint := coalesce(pg_sequence_last_value('queued.notify_until'), 0);
    now_s float8 := date_part('epoch', clock_timestamp());
    others integer;
begin
    due_in_s := date_part('epoch', (
        select due_at from queued.pending where wait_state = 'scheduled' order by due_at limit 1
    )) - now_s;
    expiry_in_s := date_part('epoch', (
        select expires_at from queued.pending where expires_at is not null order by 1 limit 1
    )) - now_s;
    slot_in_s := date_part('epoch', (
        select next_slot from queued.schedule where definition is null order by next_slot limit 1
    )) - now_s;
    select min(end_s) filter (where end_s > now_s) - now_s, max(end_s) filter (where end_s <= now_s)
    into pause_ends_in_s, last_pause_end
    from queued.pause, date_part('epoch', ends_at) end_s where isfinite(ends_at);
    unblocks := exists (select from queued.recheck where kind in ('awaited', 'pending'));
    has_retried := exists (select from queued.recheck where kind in ('retried', 'dependant'));
    has_deferred := (select true from queued.deferred_enqueue order by job_id limit 1) is not null;
    select count(*), min(case when condemned is not null then 0
        else date_part('epoch', heartbeat_at + stale_after) - now_s end)
    into others, stale_in_s from queued.daemon where id <> asker;
    oldest_permits_s := array(
        select coalesce(
            now_s - date_part('epoch', (select min(started_by) from queued.permit where name = h)),
            (select 0 from queued.throttle where name = h and permits > 0))
        from unnest(rated) h
    ) || array(
        select coalesce(
            now_s - date_part('epoch', (
                select min(started_by) from queued.tenant_permit where name = h and starts > 0)),
            (select 0 from queued.claims_under(h) limit 1))
        from unnest(rated_per_tenant) h);
    was_listening := until_ms > now_s * 1000;
    if (now_s + listen_s) * 1000 > until_ms then
        perform setval('queued.notify_until', ((now_s + listen_s) * 1000)::bigint);
    elsif listen_s is null and others = 0 and was_listening then
        perform setval('queued.notify_until', 0);
    end if;
end $$;
