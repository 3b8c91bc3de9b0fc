-- Of the pending jobs in a debounce line, cancels all but the one with the newest payload. There
-- are several when a claimed job comes back, or two open transactions have each stored the first.
-- Returns false if another transaction holds one, which `unblock` then looks at again.
create function queued.keep_newest(line text) returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    ids bigint[] := array(
        select job_id from queued.serial_line l
        where key = line and (select true from queued.pending where id = l.job_id));
    locked bigint[];
    older bigint[];
    kept bigint;
    deadline timestamptz;
begin
    if cardinality(ids) < 2 then
        return true;
    end if;
    locked := array(select id from queued.pending where id = any(ids) for update skip locked);
    ids := array(
        select id from queued.job j
        where id = any(ids) and (select true from queued.pending where id = j.id)
        order by debounce_version desc);
    kept := ids[1];
    older := array(select unnest(ids[2:]) intersect select unnest(locked));

    -- The max_delay of a job that never started still holds for the one that replaces it.
    select min(debounce_until) into deadline from queued.job j
    where id = any(older) and (select started_at from queued.job_state where id = j.id) is null;
    if deadline is not null and kept = any(locked) then
        update queued.job
        set debounce_until = least(debounce_until, deadline), run_at = least(run_at, deadline)
        where id = (select id from queued.job where id = kept for no key update skip locked);
        update queued.pending set due_at = least(due_at, deadline) where id = kept;
    end if;
    insert into queued.job_state (id, replaced_by) select unnest(older), kept
    on conflict (id) do update set replaced_by = kept;
    insert into queued.outcome (id, finished_at, state, counts_attempt, name, message)
    select id, clock_timestamp(), 'cancelled', false, name,
        format('Job %s replaced this job: it has the same debounce key and a newer payload.', kept)
    from queued.pending where id = any(older);
    if cardinality(older) >= cardinality(ids) - 1 then
        return true;
    end if;
    insert into queued.recheck (job_id, tries) values (ids[2], 1);
    return false;
end $$;
