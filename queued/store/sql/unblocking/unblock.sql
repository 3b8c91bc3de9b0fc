-- Looks at the next jobs in `recheck`, and releases or cancels the blocked jobs that they concern.
-- Returns how many it looked at and has done with, and the jobs that it cancelled.
--
-- A job whose stage another transaction has locked may be finishing without having seen those that
-- wait for it. It goes back into `recheck` behind the others, so it holds nothing up.
create function queued.unblock(batch_size integer, out done integer, out cancelled json)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = on set enable_mergejoin = on as $$
declare
    ids bigint[];
    final bigint[];
    unfinished bigint[];
    locked bigint[];
    next_try integer;
begin
    done := 0;
    -- One at a time among all daemons, or two could each see the other's parent as unfinished.
    if not pg_try_advisory_xact_lock('queued.recheck'::regclass::oid::integer, 0) then
        return;
    end if;
    with taken as (
        delete from queued.recheck where ctid = any(array(
            select ctid from queued.recheck order by tries, job_id limit batch_size))
        returning job_id, tries
    )
    select array_agg(distinct job_id), count(nullif(job_id, 0)), max(tries) + 1
    into ids, done, next_try from taken;
    -- One index scan for all ids costs far less than one for each. A purged job counts as final.
    unfinished := nullif(array(select id from queued.job where id = any(array(
        select unnest(ids) except select id from queued.outcome where id = any(ids)))), '{}');
    final := nullif(array(select unnest(ids) except select unnest(unfinished)), '{}');
    if done > 0 then
        done := greatest(done - queued.settle_debounced(final || unfinished, next_try), 0);
    end if;
    if final is not null then
        unfinished := unfinished || queued.tell_waiting_jobs(final, batch_size);
    end if;
    if cardinality(unfinished) > 0 then
        -- A weaker lock would not skip a job whose unique key an open transaction has enqueued.
        locked := array(
            select id from queued.pending where id = any(unfinished) for update skip locked);
        if cardinality(locked) < cardinality(unfinished) then
            done := greatest(
                done - queued.postpone_rechecks(unfinished, locked, next_try), cardinality(locked));
        end if;
        cancelled := queued.release_blocked(locked);
    end if;
    done := done + queued.retry_dependants(false);
    if done > 0 then
        perform queued.wake('');
    end if;
end $$;
