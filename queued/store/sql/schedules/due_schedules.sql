-- The schedules made at run time that have been due for longest. It passes over those that another
-- daemon is firing.
create function queued.due_schedules(batch_size integer) returns table (
    owner text, name text, handler text, cron text, every_s float8, timezone text,
    last_slot timestamptz
) language plpgsql set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off as $$
begin
    return query select s.owner, s.name, s.handler, s.cron, s.every_s, s.timezone, s.last_slot
    from queued.schedule s where s.definition is null and s.next_slot <= statement_timestamp()
    order by s.next_slot limit batch_size for update skip locked;
end $$;
