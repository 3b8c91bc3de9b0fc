-- Stores and reads the steps of running jobs. A sleep, a signal and a call of children are steps
-- whose result arrives later. `requeue` suspends a job at such a step, and `unblock` wakes it.

create type queued.given_step as (
    job_id bigint, claim bigint, number integer, name text collate "C", result text, sleep_s float8,
    kind text, error text, duration_ms real, ended_s_ago float8
);

-- A second call with the same steps changes nothing. A call of children is stored a second time,
-- with the ids of those that failed, if its handler goes on after that.
create function queued.insert_steps(steps queued.given_step[]) returns void language plpgsql as $$
begin
    insert into queued.step as s (
        job_id, stored_at, wake_at, number, name, result, kind, error, duration_ms)
    select distinct on (job_id, name) job_id,
        statement_timestamp() - make_interval(secs => coalesce(ended_s_ago, 0)),
        statement_timestamp() + make_interval(secs => sleep_s), number, name, result, kind, error,
        duration_ms
    from unnest(steps)
    on conflict (job_id, name) do update set result = excluded.result
    where s.kind = 'children' and s.result is null and excluded.result is not null;
end $$;

-- Stores the steps of jobs that their claims still hold, and returns a row for each of those. The
-- lock keeps a job from leaving its claim until the commit, so its next attempt sees the step.
create function queued.store_steps(steps json) returns table (
    job_id bigint, claim bigint, name text, is_cancel_requested boolean, signal json
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
declare
    held queued.given_step[];
begin
    with given as (
        select * from json_populate_recordset(null::queued.given_step, steps)
    ), claims as materialized (
        select token, ids from queued.claimed where token = any(array(select claim from given))
        order by token, name for share
    )
    select array_agg(g::queued.given_step) into held
    from given g join claims c on c.token = g.claim and g.job_id = any(c.ids);
    perform queued.insert_steps(held);
    return query
    select job_id, claim, name::text collate "default",
        (select cancel_requested_at from queued.job_state where id = h.job_id) is not null,
        case when kind = 'signal' then queued.settle_signal(job_id, name) end
    from unnest(held) h;
end $$;

-- Locks a job that wants to store children, so that it is not cancelled or made pending meanwhile.
-- Returns NULL if it may go on, and otherwise 'lost', 'stored' or 'cancelled'.
create function queued.before_children(
    parent bigint, its_claim bigint, step_name text, is_cleaning_up boolean
) returns text language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    perform queued.lock_as_parent(parent);
    return case
        when not exists (select from queued.claimed where token = its_claim and parent = any(ids))
            then 'lost'
        when exists (select from queued.step_children where job_id = parent and name = step_name)
            then 'stored'
        when not is_cleaning_up
            and (select cancel_requested_at from queued.job_state where id = parent) is not null
            then 'cancelled' end;
end $$;

-- The jobs that wait for this one in its serial line. Only the nearest 100 are given, so that a long
-- line does not slow every call of a child.
create function queued.behind_in_line(job bigint) returns table (id bigint) language sql stable
set enable_bitmapscan = off set enable_sort = off as $$
    select behind.job_id from queued.serial_line own, lateral (
        select l.job_id from queued.serial_line l
        where l.key = own.key and not l.has_turn
            and (l.place, l.job_id) > (case when own.has_turn then 0 else own.place end, job)
        order by l.key, l.place, l.job_id limit 100) behind
    where own.job_id = job and (select true from queued.pending p where p.id = behind.job_id)
$$;

-- The jobs that wait for this one to give up its unique or debounce key.
create function queued.behind_key(job bigint) returns table (id bigint) language sql stable as $$
    select k.id from queued.job_key own, queued.jobs_of_key(own.name, own.key) k
    where own.job_id = job and k.wait_state = 'blocked'
        and (select p.wait_state from queued.pending p where p.id = job) is distinct from 'blocked'
$$;

-- Refuses children that could start only after their parent has ended, or a job that waits for it.
create function queued.refuse_circle(parent bigint, children bigint[]) returns void
language plpgsql set enable_bitmapscan = on as $$
declare
    shared text;
begin
    with recursive waiter(id, is_from_line) as (
        select parent, false
        union
        select next.* from waiter w, lateral (
            select id, true from queued.behind_in_line(w.id) where not w.is_from_line
            union all
            select id, false from queued.behind_key(w.id)
            union all
            select id, false from queued.callers(w.id) c
            where (select true from queued.outcome where id = c.id) is null
            union all
            select id, false from queued.dependants(w.id) d
            where (select true from queued.pending where id = d.id)
                and (select started_at from queued.job_state where id = d.id) is null) next
    ), waiting as materialized (
        select j.* from waiter w, lateral (
            select id, name, owner, serial_key, unique_key, debounce_key from queued.job
            where id = w.id offset 0) j
    )
    select option into shared from queued.job c, lateral (
        select case
            when c.serial_key = a.serial_key then 'serial_key'
            when c.name = a.name and c.unique_key = a.unique_key then 'unique_key'
            when c.name = a.name and c.debounce_key = a.debounce_key
                and c.owner is not distinct from a.owner then 'debounce_key'
            when a.id in (select latest_id from queued.parents(c.after)) then 'after' end
        from waiting a offset 0) clash(option)
    where c.id = any(children) and option is not null
        and num_nonnulls(c.serial_key, c.unique_key, c.debounce_key, c.after) > 0
    order by option = 'after'  -- A job that stands in through a key has parents that nobody gave here.
    limit 1;
    if found then
        perform queued.refuse(shared, format('With this %s, the child would wait for a job that '
            'waits for the child. Give it another, or enqueue it instead of calling it.', shared));
    end if;
end $$;

-- Stores the step whose children have just been stored, after before_children.
create function queued.store_children(parent bigint, step_name text, steps json, children bigint[])
returns text language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    perform queued.refuse_circle(parent, children), queued.insert_steps(array(
        select s from json_populate_recordset(null::queued.given_step, steps) s));
    insert into queued.step_children (job_id, name, ids, id_ranges)
    values (parent, step_name, children, queued.id_ranges(children));
    return 'stored';
end $$;

-- A page of a step's children, each as its latest job. One that is about to be retried counts as
-- unfinished. `more` is true in the last row if others follow.
create function queued.read_children(
    job bigint, step_name text, skipped integer, max_rows integer, max_bytes integer
) returns table (
    id bigint, state queued.state, result text, more boolean, is_cancel_requested boolean
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    step record;
begin
    select ids[skipped + 1 : skipped + max_rows] as page, cardinality(ids) as total, retry_from
    into step from queued.step_children where job_id = job and name = step_name;
    is_cancel_requested :=
        (select cancel_requested_at from queued.job_state s where s.id = job) is not null;
    for id, state, result in
        select latest_id, case when step.retry_from is null then p.state end,
            case when p.state = 'completed' then p.result::text || coalesce(chr(30)
                || (select result_note from queued.outcome o where o.id = latest_id), '') end
        from queued.parents(step.page) p
    loop
        skipped := skipped + 1;
        max_bytes := max_bytes - coalesce(octet_length(result), 0);
        more := skipped < step.total;
        return next;
        exit when max_bytes <= 0;
    end loop;
end $$;

-- A page of a job's steps, by name. `more` is true in the last row if others may follow. A step
-- comes with its children if they are few and have completed, which spares a request for each call.
create function queued.read_steps(job bigint, after text, max_rows integer, max_bytes integer)
returns table (
    number integer, name text, result text, sleep_s float8, kind text, error text, children json,
    more boolean
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_sort = off as $$
begin
    for number, name, result, sleep_s, kind, error in
        select s.number, s.name, s.result, date_part('epoch', wake_at - statement_timestamp()),
            coalesce(s.kind, case when wake_at is null then 'step' else 'sleep' end), s.error
        from queued.step s where job_id = job and s.name > after order by s.name limit max_rows
    loop
        children := null;
        if kind = 'children' and result is null then
            select json_agg(json_build_array(c.id, c.state, c.result)) into children
            from queued.read_children(job, name, 0, 100, max_bytes) c
            having bool_and(c.state is not distinct from 'completed') and not bool_and(c.more);
        end if;
        max_rows := max_rows - 1;
        max_bytes := max_bytes - coalesce(octet_length(coalesce(result, error, children::text)), 0);
        more := max_rows = 0 or max_bytes <= 0;
        return next;
        exit when more;
    end loop;
end $$;

-- Stores a signal. Returns whether it was the 'first' of its name or a 'repeat', or else that the
-- job is 'missing', 'completed' or 'cancelled'. It locks nothing that a daemon waits for.
create function queued.store_signal(target bigint, signal_name text, body text, only_owner text)
returns text language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    latest bigint := queued.latest(target);
    its_state queued.state := queued.state_of(latest);
begin
    perform queued.check_text('name', coalesce(signal_name, ''), 200);
    if octet_length(body) > 1024 * 1024 then
        perform queued.refuse('data', 'A signal''s data must be JSON of at most 1 MiB.');
    end if;
    perform from queued.job where id = latest and (only_owner is null or owner = only_owner)
    for key share;
    if not found then
        return 'missing';
    elsif its_state in ('completed', 'cancelled') then
        return its_state;
    elsif exists (select from queued.job_identity where job_id = latest) then
        if exists (select from queued.first_signal(latest, signal_name)) then
            return 'repeat';
        end if;
    end if;
    insert into queued.job_signal (job_id, sent_at, name, data) values (
        coalesce((select original_id from queued.job_identity where job_id = latest), latest),
        statement_timestamp(), signal_name, body::json)
    on conflict do nothing;
    if not found then
        return 'repeat';
    end if;
    perform queued.add_rechecks('pending', array[latest]), queued.wake('');
    return 'first';
end $$;
