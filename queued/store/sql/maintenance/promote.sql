create function queued.promote(most integer) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    promoted integer;
begin
    update queued.live set gate = 'ready' where ctid = any(array(
        select ctid from queued.live where gate = 'scheduled' and run_at <= statement_timestamp()
        order by run_at limit most for no key update skip locked));
    get diagnostics promoted = row_count;
    if promoted > 0 then
        perform queued.wake('');
    end if;
    return promoted;
end $$;
