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
