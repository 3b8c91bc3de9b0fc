-- What `status`, `show` and the dashboard read.

-- The columns of `jobs` that failures are selected and grouped by. Unlike `jobs`, it reads the
-- tables `job` and `attempt` only for the columns that a query uses.
create view queued.failed_jobs as
select o.id, o.name, o.state, j.owner, j.tenant, j.group_key, o.message, o.finished_at,
    o.retried_as, j.has_own_group is true as has_own_group,
    (select error from queued.attempt where job_id = o.id and error is not null
     order by claim desc limit 1) as last_error,
    (select signature from queued.attempt where job_id = o.id and signature is not null
     order by claim desc limit 1) as signature
from queued.outcome o
left join queued.job j on j.id = o.id
where o.state = 'failed';

-- How many jobs of each claim are running, and how many are prefetched. A daemon does not report
-- each start, so the first jobs that it claimed count as running, as many as their queue has slots.
create view queued.claim_counts as
select daemon_id, name, started_at, running, jobs - running as prefetched
from (
    select c.daemon_id, c.name, c.started_at, part.jobs, case
        -- A reload has removed the queue.
        when slots is null then part.jobs * part.has_started::integer
        else greatest(0, least(part.jobs, slots + part.jobs - sum(part.jobs) over (
            partition by c.daemon_id, served.queue order by part.has_started desc, c.token, c.ids[1])))
    end as running
    from queued.claimed c
    left join queued.daemon d on d.id = c.daemon_id,
    coalesce(c.queue, d.handlers ->> c.name) served(queue),
    lateral (select (d.queues ->> served.queue)::integer) sized(slots),
    lateral (select count(*) from (select unnest(started) intersect select unnest(ids)) still_held
        ) known(started),
    lateral (values (true, known.started), (false, cardinality(ids) - known.started))
        part(has_started, jobs)
    where part.jobs > 0
) counted;

-- Each line's pending jobs, by what they wait for. A job whose time has come is due, whether or
-- not a daemon has marked it ready.
create view queued.pending_counts as
select queued.handler_of(name) as name, queued.queue_of(name) as queue,
    coalesce(sum(jobs) filter (where is_due), 0) as due,
    coalesce(sum(jobs) filter (where wait_state = 'scheduled' and not is_due), 0) as scheduled,
    coalesce(sum(jobs) filter (where wait_state = 'blocked'), 0) as blocked,
    min(since) filter (where is_due) as oldest_due_at
from (
    -- This does as little as it can for each of what may be millions of rows.
    select name, wait_state,
        wait_state = 'ready' or wait_state = 'scheduled' and due_at <= now() as is_due,
        count(*) as jobs, min(due_at) as since
    from queued.pending group by 1, 2, 3
) grouped
group by grouped.name;

-- What each pending job waits for. A finished job stays in `serial_line` until `unblock` has seen it,
-- and is left out here.
create view queued.pending_waits as
select p.id, j.name, j.queue, p.due_at, queued.bare_key(j.serial_key) as serial_key,
    split_part(j.schedule_key, chr(30), 1) as schedule,
    (select array_agg(distinct latest_id order by latest_id) from queued.parents(j.after)
     where state is null and p.wait_state = 'blocked') as parents,
    (select other.id from queued.job_key k, queued.jobs_of_key(k.name, k.key) other
     where k.job_id = p.id and p.wait_state = 'blocked'
         and other.wait_state is distinct from 'blocked' limit 1) as has_its_key,
    (select l.job_id from (
        (select job_id from queued.serial_line where key = own.key and has_turn)
        union all
        (select job_id from queued.serial_line l
         where key = own.key and (place, job_id) < (own.place, p.id)
             and (select true from queued.outcome where id = l.job_id) is null
         order by key, place, job_id limit 1)) l
     where not own.has_turn and (select true from queued.outcome where id = l.job_id) is null
     limit 1) as first_in_line,
    queued.bare_key(j.debounce_key) as debounce_key, j.debounce_until, p.expires_at,
    (select waits_for from queued.job_state where id = p.id and p.wait_state = 'scheduled') as step
from queued.pending p
join queued.job j on j.id = p.id
left join queued.serial_line own on own.job_id = p.id;

-- Values of an indexed expression that start with a text, in any letter case: for each spelling of
-- the text, the first few that sort behind `after`. The text comes as its letters in each case. The
-- prefix grows by one letter at a time, while some value starts with it, so each letter takes two
-- index lookups and no lowercase index is needed.
--
-- For a column that is always NULL, PostgreSQL would expect a costly scan and compile the query.
create function queued.names_starting_with(
    in_table text, condition text, expression text, lowercase text[], uppercase text[],
    as_typed text[], after text, max_each integer
) returns setof text language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    return query execute format($query$
        with recursive spelling(prefix, size) as (
            select '' collate "C", 0
            union
            select prefix || letter, size + 1
            from spelling, lateral (
                select $1[size + 1] union select $2[size + 1] union select $3[size + 1]
            ) cases(letter)
            where size < cardinality($1)
                and starts_with((%1$s >= prefix || letter order by 1 limit 1), prefix || letter)
        ), completion(prefix, value, place) as (
            select prefix, case when prefix > $4 then (%1$s >= prefix order by 1 limit 1)
                else (%1$s > $4 order by 1 limit 1) end, 1
            from spelling where size = cardinality($1)
            union all
            select prefix, (%1$s > value order by 1 limit 1), place + 1 from completion
            where place < $5 and starts_with(value, prefix)
        )
        select value from completion where starts_with(value, prefix)$query$,
        format('select %3$s from queued.%1$I where %2$s and %3$s', in_table, condition, expression)
    ) using lowercase, uppercase, as_typed, after, max_each;
end $$;
