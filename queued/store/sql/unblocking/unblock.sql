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
    ids bigint[];
    next_try integer;
    has_retries boolean;
    seen record;
    postponed bigint[];
    concerned bigint[];
    locked bigint[];
begin
    done := 0;
    -- One at a time among all daemons, or two could each see the other's parent as unfinished.
    if not pg_try_advisory_xact_lock('queued.recheck'::regclass::oid::integer, 0) then
        return;
    end if;
    -- Jobs that share a row need little work each, so five of them count as one.
    with taken as (
        delete from queued.recheck where ctid = any(array(
            select ctid from (
                select ctid, sum(1 + cardinality(more_ids) / 5) over (order by tries, job_id
                    rows unbounded preceding) - cardinality(more_ids) / 5 as place
                from queued.recheck order by tries, job_id limit batch_size) next
            where place <= batch_size))
        returning job_id || more_ids as job_ids, tries
    )
    select array_agg(distinct id order by id), count(nullif(id, 0)), max(tries) + 1,
        (select true from queued.dependant_retry order by job_id limit 1)
    into ids, done, next_try, has_retries from (select unnest(job_ids) as id, tries from taken) t;
    if done > 0 then
        done := greatest(done - queued.apply_deferred(ids, next_try), 0);
        seen := queued.split_by_stage(ids);
        concerned := seen.unfinished;
        if cardinality(seen.unhappy) > 0 then
            postponed := queued.follow_replacements(seen.unhappy, next_try);
            seen.final := array(select unnest(seen.final) except select unnest(postponed));
            done := greatest(done - cardinality(postponed), 0);
        end if;
        if seen.final is not null then
            concerned := concerned || queued.tell_waiting_jobs(
                seen.final, seen.unhappy, ids[1], ids[cardinality(ids)]);
        end if;
    end if;
    if cardinality(concerned) > 0 then
        -- A weaker lock would not skip a job whose unique key an open transaction has enqueued.
        locked := array(
            select id from queued.pending where id = any(concerned) for update skip locked);
        if cardinality(locked) < cardinality(concerned) then
            done := greatest(
                done - queued.postpone_rechecks(concerned, locked, next_try), cardinality(locked));
        end if;
        cancelled := queued.release_blocked(locked);
    end if;
    if has_retries then
        done := done + queued.retry_dependants(false);
    end if;
    if done > 0 then
        perform queued.wake('');
    end if;
    done := least(done, batch_size);
end $$;
