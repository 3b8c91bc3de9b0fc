-- Releases the blocked jobs that have nothing left to wait for, and cancels those that can never
-- start. A row of `dependency` only says when to ask the rule for dependants again: a job is asked
-- once it has no such row. Every function here relies on the planner settings of `unblock`.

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

-- Those of these unfinished jobs that another transaction may be finishing now, without having seen
-- the jobs that wait for them. Whoever finishes one of the others later will see those.
create function queued.maybe_finishing(job_ids bigint[]) returns bigint[] language plpgsql as $$
declare
    others bigint[] := array(
        select unnest(job_ids)
        except
        -- A row with no xmax has never been locked, so it is spared the lock that finds that out.
        select id from queued.pending p where id = any(job_ids) and (xmax = 0
            or (select true from queued.pending where ctid = p.ctid for key share skip locked)));
begin
    return case when cardinality(others) = 0 then others else array(
        select unnest(others)
        except
        select unnest(ids) from (
            select ids from queued.claimed
            where exists (select unnest(ids) intersect select unnest(others))
            for key share skip locked) lockable) end;
end $$;

-- The jobs that come first in these serial lines.
create function queued.first_in_lines(lines text[]) returns bigint[] language plpgsql as $$
begin
    return array_remove(array(
        select (select job_id from queued.serial_line where key = line
                order by key, place, job_id limit 1)
        from (select distinct unnest(lines) as line) given), null);
end $$;

-- The blocked jobs that have the key of one of these jobs, and wait for no parent. Only one of a key
-- can start, but some may wait for a serial line too.
create function queued.next_with_keys(job_ids bigint[]) returns bigint[] language plpgsql as $$
begin
    return array(
        select next.id
        from (select distinct name, key from queued.job_key where job_id = any(job_ids)) own, lateral (
            select id from queued.jobs_of_key(own.name, own.key) k
            where wait_state = 'blocked'
                and (select true from queued.dependency where child_id = k.id limit 1) is null
            order by id limit 100) next);
end $$;

-- Deletes the rows in `job_key` of finished jobs, except that of each debounce key's newest run,
-- which stays although a newer job waits, since that may be cancelled.
-- A row that a producer has locked goes with its job.
create function queued.free_keys(final bigint[]) returns void language plpgsql as $$
begin
    delete from queued.job_key where ctid = any(array(
        select ctid from queued.job_key where job_id = any(array(
            select job_id from queued.job_key where job_id = any(final) and not is_debounce
            union all
            select ended.job_id from (
                select distinct name, key from queued.job_key where job_id = any(final) and is_debounce
            ) own, lateral (
                select job_id, state, row_number() over (order by state = 'cancelled',
                    (select debounce_version from queued.job where id = k.job_id) desc, job_id desc)
                from queued.job_key k,
                    lateral (select state from queued.outcome where id = k.job_id offset 0) o
                where name = own.name and key = own.key) ended
            where row_number > 1 or state = 'cancelled'))
        for update skip locked));
end $$;

-- Stops the dependants of finished jobs from waiting for them, and returns those dependants. One
-- that needed an `unsuccessful` job to complete stops waiting for all its parents.
create function queued.remove_dependencies(final bigint[], unsuccessful bigint[]) returns bigint[]
language plpgsql as $$
declare
    max_edges integer := cardinality(final) + 2000;
    children bigint[];
    doomed bigint[];
    edges integer;
begin
    with edge as (
        delete from queued.dependency where ctid = any(array(
            select ctid from queued.dependency where parent_id = any(final) limit max_edges))
        returning child_id, must_complete and parent_id in (select unnest(unsuccessful)) as fails
    )
    select array_agg(distinct child_id), array_agg(child_id) filter (where fails), count(*)
    into children, doomed, edges from edge;
    if doomed is not null then
        delete from queued.dependency where child_id = any(doomed);
    end if;
    if edges = max_edges then  -- They have more dependants, for the next call.
        perform queued.add_rechecks('awaited', final);
    end if;
    return children;
end $$;

-- Looks at jobs that others may wait for, given in ascending order. Takes the finished ones out of
-- their lines, keys and dependencies, and returns the jobs that may now be free. `postponed` has
-- those that must be looked at again.
create function queued.remove_finished(ids bigint[], out concerned bigint[], out postponed bigint[])
language plpgsql as $$
declare
    held record := queued.holdings_between(ids[1], ids[cardinality(ids)]);
    final bigint[];
    unsuccessful bigint[];
    purged bigint[];
    lines text[];
begin
    -- One index scan for all ids costs far less than one for each.
    select array_agg(id), array_agg(id) filter (where state <> 'completed')
    into final, unsuccessful from queued.outcome where id = any(ids);
    if final is null or cardinality(final) < cardinality(ids) then
        postponed := queued.maybe_finishing(array(select unnest(ids) except select unnest(final)));
        purged := array(
            select unnest(postponed) except select id from queued.job where id = any(postponed));
        postponed := array(select unnest(postponed) except select unnest(purged));
        final := final || purged;
        unsuccessful := unsuccessful || purged;
    end if;
    if held.has_parents then
        delete from queued.dependency where child_id = any(final);
    end if;
    if held.is_in_line then
        with left_line as (delete from queued.serial_line where job_id = any(final) returning key)
        select array_agg(key) into lines from left_line;
        concerned := queued.first_in_lines(lines);
    end if;
    if held.has_key then
        concerned := concerned || queued.next_with_keys(final);
        perform queued.free_keys(final);
    end if;
    if held.has_dependants then
        concerned := concerned || queued.remove_dependencies(final, unsuccessful);
    end if;
end $$;

-- Takes unfinished jobs that others have begun to wait for, beside the ids that those have named.
--
-- A retry is later in its serial line than the job that was named, and may be behind a job that now
-- waits for it. So it takes the place of the one that was named.
create function queued.note_awaited(latest bigint[], named bigint[]) returns void
language plpgsql as $$
declare
    moved bigint[];
begin
    if latest <> named then
        with advanced as (
            update queued.serial_line l set place = earliest from (
                select job, min(given) as earliest from unnest(latest, named) pair(job, given)
                group by job) e
            where l.job_id = e.job and l.place > earliest returning job_id
        )
        select array_agg(job_id) into moved from advanced;
    end if;
    perform queued.add_rechecks('awaited', array(select distinct unnest(latest) order by 1)),
        queued.add_rechecks('pending', moved);
end $$;

-- Makes these jobs wait for the latest jobs of their parents, where those are unfinished.
create function queued.await_latest(job_ids bigint[]) returns void language plpgsql as $$
declare
    awaited bigint[];
    named bigint[];
begin
    with edge as materialized (
        select j.id, p.latest_id, min(p.id) as named_id, j.run_if is null as must_complete
        from queued.job j, queued.parents(j.after) p
        where j.id = any(job_ids) and p.state is null group by j.id, p.latest_id
    ), added as (
        insert into queued.dependency select id, latest_id, must_complete from edge
    )
    select array_agg(latest_id), array_agg(named_id) into awaited, named from edge;
    perform queued.note_awaited(awaited, named);
    -- A parent may have finished since its dependant was asked, which leaves nothing to wait for.
    perform queued.add_rechecks('pending', array(select job from unnest(job_ids) job
        where (select true from queued.dependency where child_id = job limit 1) is null));
end $$;

-- Cancels jobs whose run_if can no longer be met, and describes them as JSON.
create function queued.cancel_dependants(job_ids bigint[], failed_parents bigint[]) returns json
language plpgsql as $$
declare
    report json;
begin
    with cancelled as (
        insert into queued.outcome (id, finished_at, cancelled_by_parent, state, counts_attempt,
            name, message)
        select job, clock_timestamp(), parent, 'cancelled', false,
            (select name from queued.pending where id = job),
            case when parent is null
                then 'None of the jobs that this job waited for failed, so it was not needed.'
            else format('Job %s, which this job waited for, %s.', parent, coalesce(
                (select case state when 'failed' then 'failed' else 'was cancelled' end
                 from queued.outcome where id = parent), 'is no longer kept')) end
        from unnest(job_ids, failed_parents) given(job, parent)
        returning id, name, message
    )
    select json_agg(cancelled) into report from cancelled;
    return report;
end $$;

-- Of these jobs, whose parents let them start, releases those that are first in their serial line
-- and have their key to themselves. Returns how many.
create function queued.release(job_ids bigint[]) returns integer language plpgsql as $$
declare
    released integer;
begin
    with candidate as materialized (
        select job as id, l.key as line, k.name, k.key, k.is_debounce from unnest(job_ids) job
        left join lateral (select key from queued.serial_line where job_id = job offset 0) l on true
        left join lateral (select * from queued.job_key where job_id = job offset 0) k on true
        where l.key is null
            or (select true from queued.serial_line where key = l.key and has_turn) is null
            and job = (select job_id from queued.serial_line where key = l.key
                       order by key, place, job_id limit 1)
    ), free as materialized (
        select id, line from candidate where key is null
        union all
        select id, line from (
            select distinct on (name, key) * from candidate where key is not null
            order by name, key, id
        ) c where (
            select true from queued.jobs_of_key(c.name, c.key) other
            -- The runs of a debounce key also keep their order.
            where wait_state is distinct from 'blocked' or c.is_debounce and other.id < c.id
            limit 1) is null
    ), turns as (
        update queued.serial_line set has_turn = true
        where job_id = any(array(select id from free where line is not null))
    )
    update queued.pending p set
        wait_state = queued.wait_state_at(due_at), due_at = greatest(due_at, statement_timestamp()),
        bytes = (select queued.bytes_to_claim(payload_bytes, after) from queued.job where id = p.id)
    where id = any(array(select id from free));
    get diagnostics released = row_count;
    return released;
end $$;

-- Asks the rule about each of these locked jobs that is blocked and has no row in `dependency`, and
-- carries the answers out.
create function queued.apply_verdicts(job_ids bigint[], out released integer, out cancelled json)
language plpgsql as $$
declare
    starting bigint[];
    waiting bigint[];
    doomed bigint[];
    causes bigint[];
begin
    select array_agg(id) filter (where action = 'start'),
        array_agg(id) filter (where action = 'wait'), array_agg(id) filter (where action = 'cancel'),
        array_agg(queued.latest(failed_parent)) filter (where action = 'cancel')
    into starting, waiting, doomed, causes from (
        select id from queued.pending p where id = any(job_ids) and wait_state = 'blocked'
            -- The last parent usually ends last, so this steps over no deleted rows.
            and (select true from queued.dependency where child_id = p.id
                 order by child_id desc, parent_id desc limit 1) is null
        offset 0
    ) asked, lateral (select after, run_if from queued.job where id = asked.id offset 0) j,
        queued.verdict(j.after, j.run_if);
    released := case when starting is null then 0 else queued.release(starting) end;
    if waiting is not null then
        perform queued.await_latest(waiting);
    end if;
    if doomed is not null then
        cancelled := queued.cancel_dependants(doomed, causes);
    end if;
end $$;

-- Of these locked jobs, wakes the suspended ones whose signal has come or whose children are final,
-- and returns how many. The clock wakes a job by its due_at, as it does any other.
--
-- A job waits for only the last 1,000 of its unfinished children at a time, and is then asked again.
create function queued.wake_suspended(job_ids bigint[]) returns integer language plpgsql as $$
declare
    woken bigint[];
    awaited bigint[];
    named bigint[];
begin
    with asked as materialized (
        select s.id, exists (select from queued.first_signal(s.id, waits_for)
            where (select kind from queued.step where job_id = s.id and name = waits_for) = 'signal'
        ) as has_signal, c.retry_from, case when c.ids is not null then array(
            select id from queued.parents(array(
                select unnest(c.ids) except
                select id from queued.outcome where id = any(c.ids) and state = 'completed'
                order by 1 desc))
            where state is null limit 1000) end as unfinished
        from queued.job_state s left join lateral (
            select * from queued.step_children where job_id = s.id and name = waits_for offset 0
        ) c on true
        where id = any(job_ids) and waits_for is not null
            and (select true from queued.dependency where child_id = s.id
                 order by child_id desc, parent_id desc limit 1) is null
    ), edge as materialized (
        select a.id, p.latest_id, min(p.id) as named_id from asked a, queued.parents(a.unfinished) p
        where retry_from is null group by a.id, p.latest_id
    ), added as (
        insert into queued.dependency select id, latest_id, false from edge
    )
    select array(select id from asked where has_signal or unfinished = '{}' and retry_from is null),
        array_agg(latest_id), array_agg(named_id)
    into woken, awaited, named from edge;
    perform queued.note_awaited(awaited, named);
    if cardinality(woken) > 0 then
        -- The next attempt then finds its signal among its steps, and needs no commit for it.
        perform queued.settle_signal(id, waits_for) from queued.job_state s where id = any(woken)
            and (select kind from queued.step where job_id = s.id and name = waits_for) = 'signal';
        update queued.job_state set waits_for = null, run_at = least(
            statement_timestamp(), (select due_at from queued.pending p where p.id = job_state.id))
        where id = any(woken);
        update queued.pending set wait_state = 'ready', due_at = least(due_at, statement_timestamp())
        where id = any(woken);
    end if;
    return cardinality(woken);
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
