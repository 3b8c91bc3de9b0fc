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
