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
