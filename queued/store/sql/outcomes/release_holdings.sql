-- Frees the unique keys of finished jobs, and has `unblock` look at those that others may wait for.
create function queued.release_holdings(ids bigint[], first_id bigint, last_id bigint)
returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    held record := queued.holdings_between(first_id, last_id);
begin
    if held.has_unique_key then
        delete from queued.unique_lock where job_id = any(ids);
    end if;
    -- The snapshot of a caller at a stricter level may be older than the jobs that wait for these.
    if held.is_in_line or held.has_dependants or held.has_parents
        or current_setting('transaction_isolation') <> 'read committed'
    then
        perform queued.add_rechecks(ids);
    end if;
end $$;
