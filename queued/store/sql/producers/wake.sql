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
