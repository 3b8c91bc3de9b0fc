-- A daemon may have connected to a copy of the database. It moves the id sequence on for itself, and
-- for serializable producers, which cannot check it.
create function queued.keep_ids_ahead() returns trigger language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    perform queued.advance_ids();
    return null;
end $$;

create trigger advances_ids after insert or update of heartbeat_at on queued.daemon
    for each row execute function queued.keep_ids_ahead();
