-- A version above that of each unfinished job in this debounce line, even if the sequence is behind.
create function queued.next_debounce_version(line text) returns bigint language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    perform queued.advance_ids(coalesce(max(greatest(
        (select debounce_version from queued.job where id = l.job_id),
        (select max(version) from queued.deferred_enqueue where job_id = l.job_id))), 0))
    from queued.serial_line l where key = line;
    return nextval('queued.job_id');
end $$;
