-- Works through `recheck`: it releases the jobs that have nothing left to wait for, wakes suspended
-- ones, and cancels those that can never start.

-- One caller at a time among all daemons and clients changes what jobs wait for, or two could each
-- see the other's parent as unfinished. The lock lasts until the commit.
create function queued.lock_dependencies(waits boolean) returns boolean language plpgsql as $$
begin
    if waits then
        perform pg_advisory_xact_lock('queued.recheck'::regclass::oid::integer, 0);
    end if;
    return waits or pg_try_advisory_xact_lock('queued.recheck'::regclass::oid::integer, 0);
end $$;

-- Removes the next rows of one kind from `recheck`, and returns their distinct jobs in order. Jobs
-- that share a row need little work each, so five of them count as one towards `batch_size`.
create function queued.take_rechecks(
    wanted text, batch_size integer, out ids bigint[], out next_try integer
) language plpgsql as $$
begin
    with taken as (
        delete from queued.recheck where ctid = any(array(
            select ctid from (
                select ctid, sum(1 + cardinality(more_ids) / 5) over (order by tries, job_id
                    rows unbounded preceding) - cardinality(more_ids) / 5 as place
                from queued.recheck where kind = wanted order by tries, job_id limit batch_size) next
            where place <= batch_size))
        returning job_id || more_ids as job_ids, tries
    )
    select array_agg(distinct id order by id), max(tries) + 1 into ids, next_try
    from (select unnest(job_ids) as id, tries from taken) t;
end $$;

-- Locks those of these jobs that are pending, and leaves one job waiting for each of their debounce
-- keys. `postponed` has the ones for which another transaction is in the way, and `scheduled` those
-- that may be suspended.
create function queued.lock_concerned(
    ids bigint[], out locked bigint[], out postponed bigint[], out scheduled bigint[]
) language plpgsql as $$
declare
    unsettled bigint[];
begin
    -- A weaker lock would not skip a job whose unique key an open transaction has enqueued.
    select coalesce(array_agg(id), '{}'), array_agg(id) filter (where wait_state = 'scheduled')
    into locked, scheduled
    from (select id, wait_state from queued.pending where id = any(ids) for update skip locked) p;
    if cardinality(locked) < cardinality(ids) then
        postponed := array(
            select id from queued.pending where id = any(ids) except select unnest(locked));
    end if;
    unsettled := array(
        select unnest(jobs) from (
            select array_agg(job_id) as jobs, queued.keep_newest(name, key) as is_settled
            from queued.job_key where job_id = any(locked) and is_debounce group by name, key
            offset 0) keys
        where not is_settled);
    if cardinality(unsettled) > 0 then
        locked := array(select unnest(locked) except select unnest(unsettled));
        postponed := postponed || unsettled;
    end if;
end $$;

-- Looks at the next jobs in `recheck`. Returns how many it has done with, up to `batch_size`, how
-- many jobs it released, and those that it cancelled. A job that another transaction has locked goes
-- back into `recheck` behind the others, so it holds nothing up.
create function queued.unblock(
    batch_size integer, out done integer, out released integer, out cancelled json
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = on set enable_mergejoin = on as $$
declare
    awaited record;
    waiting record;
    seen record;
    concerned bigint[];
begin
    done := 0;
    released := 0;
    if not queued.lock_dependencies(false) then
        return;
    end if;
    awaited := queued.take_rechecks('awaited', batch_size);
    waiting := queued.take_rechecks('pending', batch_size);
    if waiting.ids is not null then  -- A job may have been retried before its signal was committed.
        concerned := array(select unnest(waiting.ids)
            union select latest_id from queued.latest_jobs where id = any(waiting.ids));
    end if;
    if awaited.ids is not null then
        seen := queued.remove_finished(awaited.ids);
        concerned := concerned || seen.concerned;
        done := cardinality(awaited.ids)
            - queued.add_rechecks('awaited', seen.postponed, awaited.next_try);
    end if;
    if cardinality(concerned) > 0 then
        seen := queued.lock_concerned(concerned);
        done := done + greatest(cardinality(seen.locked), coalesce(cardinality(waiting.ids), 0)
            - queued.add_rechecks('pending', seen.postponed, coalesce(waiting.next_try, 1)));
        select * into released, cancelled from queued.apply_verdicts(seen.locked);
        if seen.scheduled is not null then
            released := released + queued.wake_suspended(seen.scheduled);
        end if;
    end if;
    if released > 0 or cancelled is not null then
        perform queued.wake('');
    end if;
    done := least(done, batch_size);
end $$;
