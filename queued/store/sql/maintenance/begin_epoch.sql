-- Waits for the daemon's claims that are still on their way, and bars later ones of earlier epochs.
create function queued.begin_epoch(daemon_id bigint, new_epoch integer) returns void
language plpgsql set lock_timeout = '2s' as $$
begin
    perform queued.evict();
    update queued.daemon set epoch = greatest(epoch, new_epoch)
    where id = (select id from queued.daemon where id = daemon_id for update);
end $$;
