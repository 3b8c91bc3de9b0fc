-- Work that any daemon may do, in bounded batches that skip what others hold.

create function queued.promote(most integer) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    promoted integer;
begin
    update queued.live set gate = 'ready' where ctid = any(array(
        select ctid from queued.live where gate = 'scheduled' and run_at <= statement_timestamp()
        order by run_at limit most for no key update skip locked));
    get diagnostics promoted = row_count;
    if promoted > 0 then
        perform queued.wake('');
    end if;
    return promoted;
end $$;

-- A claim commits only once its reply is sent. So one too large for the sockets, to a daemon that
-- is frozen or cut off, would keep its locks for as long as its connection lasts. This undoes it.
create function queued.evict() returns void language plpgsql as $$
begin
    perform pg_terminate_backend(a.pid) from pg_stat_activity a
    where a.wait_event = 'ClientWrite' and a.usename = session_user
        and a.datname = current_database()
        and a.xact_start < now() - (select min(stale_after) / 2 from queued.daemon)
        and a.pid in (select pid from pg_locks
                      where relation = 'queued.daemon'::regclass and mode = 'RowShareLock');
end $$;

-- Waits for the daemon's claims that are still on their way, and bars later ones of earlier epochs.
create function queued.begin_epoch(daemon_id bigint, new_epoch integer) returns void
language plpgsql set lock_timeout = '2s' as $$
begin
    perform queued.evict();
    update queued.daemon set epoch = greatest(epoch, new_epoch)
    where id = (select id from queued.daemon where id = daemon_id for update);
end $$;

-- Decides what an unchecked job with `after` waits for. The job's row must be locked. Returns
-- 'after', 'unchecked' (a parent is finishing right now), 'key' (they have all completed) or NULL
-- (one cannot, so the job is cancelled).
create function queued.check_parents(child bigint, parents bigint[]) returns queued.gate
language plpgsql set enable_seqscan = off set enable_bitmapscan = off as $$
declare
    -- A parent that is locked cannot finish without seeing the blockers made below.
    awaited bigint[] := array(
        select id from queued.live where id = any(parents) for key share skip locked);
    unhappy record;
begin
    select parent, j.state into unhappy
    from (select unnest(parents) except select unnest(awaited)) other(parent),
        lateral (select (select state from queued.jobs where id = parent)) j(state)
    where j.state is distinct from 'completed'
    order by j.state desc nulls first, parent limit 1;
    if found and unhappy.state < 'completed' then
        return 'unchecked';
    elsif found then
        perform queued.archive(array[child], null, null, null, '{cancelled}', array[format(
            'Job %s, which this job waited for, %s.', unhappy.parent, case unhappy.state
                when 'failed' then 'failed' when 'cancelled' then 'was cancelled'
                else 'is no longer kept' end)]);
        return null;
    elsif cardinality(awaited) > 0 then
        insert into queued.blocker select unnest(awaited), child on conflict do nothing;
        return 'after';
    end if;
    return 'key';
end $$;

-- Moves on the jobs that wait for others. Returns how much it did, and the jobs that it cancelled.
-- What an open transaction has locked must be left for later. Where that crowds a batch, the last
-- id is returned, for the next call to go on from, so that those behind it get their turn.
create function queued.unblock(
    most integer, after_ended bigint, after_unchecked bigint,
    out done integer, out cancelled bigint[], out last_ended bigint, out last_unchecked bigint
) language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '500ms' as $$
declare
    parent queued.ended;
    children bigint[];
    awaited boolean;
    job record;
    next_gate queued.gate;
    line text;
    lines text[] := '{}';
    untold integer := 0;
    undecided integer := 0;
begin
    done := 0;
    cancelled := '{}';
    -- One at a time among all daemons, or two could each see the other's parent as unfinished.
    if not pg_try_advisory_xact_lock('queued.ended'::regclass::oid::integer, 0) then
        return;
    end if;
    -- If a crash loses this, it is done again. The claim that relies on it makes it durable.
    set local synchronous_commit = off;

    for parent in
        select * from queued.ended where id > coalesce(after_ended, -9223372036854775807)
        order by id limit most
    loop
        children := array(
            select locked.id from queued.blocker b, lateral (
                select id from queued.live where id = b.child_id for update skip locked) locked
            where b.parent_id = parent.id limit most);
        if cardinality(children) > 0 then
            delete from queued.blocker where parent_id = parent.id and child_id = any(children);
            update queued.live l set gate = 'unchecked' where id = any(children) and (
                not parent.completed
                or (select true from queued.blocker where child_id = l.id limit 1) is null);
            done := done + cardinality(children);
        end if;
        awaited := exists (select from queued.blocker where parent_id = parent.id);
        if not awaited then
            delete from queued.ended where id = parent.id;
            lines := lines || parent.serial_key;
            done := done + (parent.id > 0)::integer;  -- looking again, as below, is no progress
        end if;
        if awaited or parent.id < 0 then
            untold := untold + 1;
            last_ended := case when untold > most / 2 then parent.id end;
        end if;
        exit when done >= most;
    end loop;

    for job in
        select id, after, serial_key, run_at from queued.live
        where gate = 'unchecked' and id > coalesce(after_unchecked, 0)
        order by id limit most for update skip locked
    loop
        next_gate := case when job.after is null then 'key'
            else queued.check_parents(job.id, job.after) end;
        if next_gate = 'unchecked' then
            undecided := undecided + 1;
            last_unchecked := case when undecided > most / 2 then job.id end;
            continue;
        end if;
        done := done + 1 + coalesce(cardinality(job.after), 0) / 10;
        if next_gate is null then
            cancelled := cancelled || job.id;
            continue;
        end if;
        update queued.live l set
            gate = case when next_gate = 'key' and serial_key is null
                then queued.open_gate(run_at) else next_gate end,
            bytes = case when next_gate = 'key' and after is not null then (
                select least(1e9, l.bytes + coalesce(sum(octet_length(h.result::text)), 0))
                from queued.history h where h.id = any(l.after)) else bytes end
        where id = job.id;
        lines := lines || job.serial_key;
        exit when done >= 2 * most;
    end loop;

    for line in select distinct key from unnest(lines) key where key is not null loop
        continue when exists (
            select from queued.live where serial_key = line and gate >= 'scheduled');
        select id, gate into job from queued.live where serial_key = line
        order by serial_key, id limit 1;
        continue when job.gate is distinct from 'key';
        update queued.live set gate = queued.open_gate(run_at)
        where id = (select id from queued.live where id = job.id for no key update skip locked);
        if found then
            done := done + 1;
        else  -- someone is cancelling it, and may yet roll back: look again later
            insert into queued.ended values (-job.id, false, line) on conflict do nothing;
        end if;
    end loop;
    if cardinality(cancelled) > 0 then  -- final is final, so users must not see it undone
        set local synchronous_commit to default;
    end if;
    if done > 0 then
        perform queued.wake('');
    end if;
end $$;

-- Deletes final jobs, but not one whose result a live job has yet to read.
create function queued.purge(ids bigint[]) returns integer language plpgsql
set enable_seqscan = off set jit = off as $$
declare
    purged bigint[];
begin
    with gone as (
        delete from queued.history where id = any(array(
            select h.id from queued.history h
            where h.id = any(ids) and case
                when exists (select from queued.live where after is not null)
                then (select true from queued.live where after @> array[h.id] limit 1) is null
                else true end
            for update skip locked))
        returning id
    )
    select array_agg(id) into purged from gone;
    delete from queued.attempt where job_id = any(purged);
    return coalesce(cardinality(purged), 0);
end $$;

-- Keeps the tally small: minutes for two hours, hours for eight days, then one total.
create function queued.fold_tally() returns void language plpgsql as $$
begin
    if pg_try_advisory_xact_lock('queued.tally'::regclass::oid::integer, 0) then
        with old as (
            select ctid, case
                when period < now() - interval '8 days' then '-infinity'
                when period < now() - interval '2 hours' then date_bin('1 hour', period, 'epoch')
                else period end as coarse
            from queued.tally where period < now() - interval '2 minutes'
            for update skip locked  -- an application's open transaction may have cancelled a job
        ), folded as (
            delete from queued.tally t using old
            where t.ctid = old.ctid and (t.writer <> 0 or t.period <> old.coarse)
            returning old.coarse, t.*
        )
        insert into queued.tally as t
        select coarse, name, state, bucket, -1, sum(jobs), sum(duration_ms), sum(waited_ms)
        from folded group by 1, 2, 3, 4;
        -- In two steps, since one statement must not both delete a row and add to it.
        with staged as (delete from queued.tally where writer = -1 returning *)
        insert into queued.tally as t
        select period, name, state, bucket, 0, jobs, duration_ms, waited_ms from staged
        on conflict (period, name, state, bucket, writer) do update set
            jobs = t.jobs + excluded.jobs,
            duration_ms = t.duration_ms + excluded.duration_ms,
            waited_ms = t.waited_ms + excluded.waited_ms;
    end if;
end $$;

-- Enqueues a schedule's slot unless some daemon has. `due` is its latest slot that is not in the
-- future, and a definition is 'times|the rest'. Of two definitions, the one from the newer config
-- rules for as long as a daemon has it; of two of one age, the one that came first.
create function queued.fire(
    schedule_name text, own_definition text, written_at timestamptz, due timestamptz,
    handler text, payload text, priority integer, overlap boolean,
    out answer text, out job_id bigint, out previous_slot timestamptz
) language plpgsql as $$
declare
    known queued.schedule;
begin
    insert into queued.schedule (name, definition, defined_at, last_slot)
    values (schedule_name, own_definition, written_at, statement_timestamp())
    on conflict do nothing;
    select * into known from queued.schedule where name = schedule_name for update;
    previous_slot := known.last_slot;
    answer := 'done';
    if known.definition <> own_definition then
        if known.defined_at >= written_at and exists (
            select from queued.daemon d
            where d.condemned is null and d.schedules ->> schedule_name = known.definition)
        then
            answer := 'superseded';
            return;
        end if;
        -- Like a new schedule, one with new times does not fire for the past.
        update queued.schedule set definition = own_definition, defined_at = written_at,
            last_slot = case when split_part(definition, '|', 1) = split_part(own_definition, '|', 1)
                then last_slot else greatest(last_slot, statement_timestamp()) end
        where name = schedule_name returning * into known;
    elsif known.defined_at < written_at then
        update queued.schedule set defined_at = written_at where name = schedule_name;
    end if;
    if due > known.last_slot and due <= statement_timestamp() then
        if not overlap and exists (select from queued.live where id = known.last_job_id) then
            answer := 'overlap';
            job_id := known.last_job_id;
        else
            answer := 'fired';
            job_id := (queued.submit(handler, array[payload], run_at => due, priority => priority))[1];
        end if;
        update queued.schedule set last_slot = due, last_job_id = job_id where name = schedule_name;
    elsif due > known.last_slot then
        answer := 'early';
    end if;
end $$;

revoke execute on function queued.submit, queued.enqueue, queued.cancel_many, queued.cancel
    from public;
