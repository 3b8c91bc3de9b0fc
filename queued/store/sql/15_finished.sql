-- Takes finished jobs out of their lines, keys and dependencies, and finds the jobs that may now be
-- free. Every function here relies on the planner settings of `unblock`.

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
-- which stays although a newer job waits, since that may be cancelled, and that of the job that
-- keeps a unique key. A row that a producer has locked goes with its job.
create function queued.free_keys(final bigint[]) returns void language plpgsql as $$
begin
    delete from queued.job_key where ctid = any(array(
        select ctid from queued.job_key where job_id = any(array(
            select ended.job_id from (
                select distinct name, key from queued.job_key
                where job_id = any(final) and not is_debounce
            ) own, lateral (
                select job_id from queued.job_key k where name = own.name and key = own.key
                    and (job_id in (select unnest(final))
                        or (select state = 'completed' from queued.outcome where id = k.job_id))
                except
                select id from queued.keeper_of_key(own.name, own.key)) ended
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
