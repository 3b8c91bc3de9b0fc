-- Frees the unique keys of finished jobs, and has `unblock` look at those that others may wait for.
-- Each table is first probed once for the whole range of ids, so plain jobs cost almost nothing.
create function queued.release_holdings(ids bigint[], first_id bigint, last_id bigint)
returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    has_unique_keys boolean;
    is_awaited boolean;
begin
    select exists (select from queued.unique_lock where job_id between first_id and last_id),
        exists (select from queued.serial_line where job_id between first_id and last_id)
        or exists (select from queued.dependency
                   where parent_id between first_id and last_id and not has_failed)
        or exists (select from queued.dependency where child_id between first_id and last_id)
    into has_unique_keys, is_awaited;
    if has_unique_keys then
        delete from queued.unique_lock where job_id = any(ids);
    end if;
    -- The snapshot of a caller at a stricter level may be older than the jobs that wait for these.
    if is_awaited or current_setting('transaction_isolation') <> 'read committed' then
        perform queued.add_rechecks(ids);
    end if;
end $$;
