-- Looks at the next jobs in `recheck`, and releases or cancels the blocked jobs that they concern.
-- Returns how many it looked at and has done with, up to `batch_size`, and the jobs that it
-- cancelled.
--
-- A job whose stage another transaction has locked may be finishing without having seen those that
-- wait for it. It goes back into `recheck` behind the others, so it holds nothing up.
create function queued.unblock(batch_size integer, out done integer, out cancelled json)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = on set enable_mergejoin = on as $$
declare
    batch record;
    seen record;
    replaced bigint[];
    concerned bigint[];
    locked bigint[];
begin
    done := 0;
    -- One at a time among all daemons, or two could each see the other's parent as unfinished.
    if not pg_try_advisory_xact_lock('queued.recheck'::regclass::oid::integer, 0) then
        return;
    end if;
    batch := queued.take_rechecks(batch_size);
    if batch.count > 0 then
        done := greatest(batch.count - queued.apply_deferred(batch.ids, batch.next_try), 0);
        seen := queued.split_by_stage(batch.ids);
        concerned := seen.unfinished;
        if cardinality(seen.unsuccessful) > 0 then
            select replaced_ids, greatest(done - postponed, 0) into replaced, done
            from queued.follow_replacements(seen.unsuccessful, batch.next_try);
        end if;
        if seen.final is not null then
            concerned := concerned || queued.remove_finished(seen.final, seen.unsuccessful,
                replaced, batch.ids[1], batch.ids[cardinality(batch.ids)]);
        end if;
    end if;
    if cardinality(concerned) > 0 then
        -- A weaker lock would not skip a job whose unique key an open transaction has enqueued.
        locked := array(
            select id from queued.pending where id = any(concerned) for update skip locked);
        if cardinality(locked) < cardinality(concerned) then
            done := greatest(cardinality(locked),
                done - queued.postpone_rechecks(concerned, locked, batch.next_try));
        end if;
        cancelled := queued.release_blocked(locked);
    end if;
    if batch.has_retries then
        done := done + queued.retry_dependants(false);
    end if;
    if done > 0 then
        perform queued.wake('');
    end if;
    done := least(done, batch_size);
end $$;
