-- Decides what becomes of a waiting job. A row of `dependency` only says when to ask again: a job is
-- asked once it has no such row. Every function here relies on the planner settings of `unblock`.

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
            (select queued.handler_of(name) from queued.pending where id = job),
            case when parent is null
                then 'None of the jobs that this job waited for failed, so it was not needed.'
            else format('Job %s, which this job waited for, %s.', parent, coalesce(
                (select case state when 'failed' then 'failed' else 'was cancelled' end
                 from queued.outcome where id = parent), 'is no longer kept')) end
        from unnest(job_ids, failed_parents) given(job, parent)
        returning id, name, message
    )
    select json_agg(cancelled) into report from cancelled;
    perform queued.enqueue_on_cancel(job_ids);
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

-- Gives a step that waits for a signal its result, if the signal came in time or the time is up.
-- That result stands. Returns the fields of the step that may have changed.
create function queued.settle_signal(job bigint, step_name text) returns json language plpgsql as $$
declare
    known queued.step;
begin
    select * into known from queued.step where job_id = job and name = step_name for update;
    if known.result is null and known.error is null then
        select data::text into known.result from queued.first_signal(job, step_name)
        where sent_at <= coalesce(known.wake_at, 'infinity');
        known.error := case when not found and known.wake_at <= statement_timestamp() then 'timeout' end;
        update queued.step set result = known.result, error = known.error
        where job_id = job and name = step_name and coalesce(known.result, known.error) is not null;
    end if;
    return json_build_object('result', known.result, 'error', known.error,
        'sleep_s', date_part('epoch', known.wake_at - statement_timestamp()));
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
