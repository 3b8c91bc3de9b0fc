-- Tells sleeping daemons that there is work.

-- Wakes the daemons that serve `name`, or all of them for '', if any is asleep.
create function queued.wake(name text) returns void language plpgsql as $$
begin
    if pg_sequence_last_value('queued.notify_until') > date_part('epoch', clock_timestamp()) * 1000
    then
        if current_setting('max_prepared_transactions') = '0' then
            perform pg_notify(left('queued.wake', 63), name);
        else
            insert into queued.deferred_wake values (name);
        end if;
    end if;
end $$;

-- The `name` that wakes the daemons of a job. Any daemon may serve the handler in another queue.
create function queued.wake_name(handler text, queue text) returns text language sql immutable
    return case when queue is null then handler else '' end;

-- A transaction that has sent a notification cannot be prepared. This runs as the transaction ends,
-- when it is known how. The jobs of a prepared one are found by polling.
create function queued.wake_at_commit() returns trigger language plpgsql security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    if tg_relid <> 'queued.deferred_wake'::regclass then  -- A restore can open it to every role.
        raise insufficient_privilege using message = 'this trigger function is internal to queued';
    end if;
    delete from queued.deferred_wake where ctid = new.ctid;
    -- There is no current query when a statement of the extended protocol commits by itself.
    if coalesce(current_query(), '') !~* $re$\mprepare\s+transaction\M$re$ then
        perform pg_notify(left('queued.wake', 63), new.name);
    end if;
    return null;
end $$;

create constraint trigger notifies after insert on queued.deferred_wake
    deferrable initially deferred for each row execute function queued.wake_at_commit();
