-- Of these pending jobs, which the caller has locked, releases the blocked ones that have nothing
-- left to wait for. It cancels and returns those whose run_if can no longer be met.
create function queued.release_blocked(job_ids bigint[]) returns json language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    cancelled bigint[];
    report json;
begin
    with edges as materialized (
        -- The last parent usually ends last, so this steps over no deleted rows.
        select id, (select true from queued.dependency where child_id = p.id
                    order by child_id desc, parent_id desc limit 1) as waits,
            (select key from queued.serial_line where job_id = p.id) as key
        from queued.pending p where id = any(job_ids) and wait_state = 'blocked'
    ), blocked as materialized (
        select *, case when waits is null then (
            select true from queued.job j where id = e.id and case when run_if = 'any_failed' then
                (select true from queued.outcome
                 where id = any(j.after) and state <> 'completed' limit 1) is null end
        ) end as lacks_failure
        from edges e
    ), free as materialized (
        select id, key from blocked b where waits is null and lacks_failure is null and (key is null or (
            (select true from queued.serial_line where key = b.key and has_turn) is null
            and (select true from queued.claimed where serial_turn = b.key) is null
            and id = (select job_id from queued.serial_line where key = b.key
                      order by key, job_id limit 1)))
    ), turns as (
        update queued.serial_line set has_turn = true
        where job_id = any(array(select id from free where key is not null))
    ), released as (
        update queued.pending p set
            wait_state = queued.wait_state_at(due_at),
            due_at = greatest(due_at, statement_timestamp()),
            bytes = (select queued.bytes_to_claim(payload_bytes, after) from queued.job
                     where id = p.id)
        where id = any(array(select id from free))
    )
    select array_agg(id) into cancelled from blocked b where lacks_failure or waits
        and (select true from queued.dependency where child_id = b.id and has_failed limit 1);

    if cancelled is not null then
        insert into queued.outcome (id, finished_at, cancelled_by_parent, state, counts_attempt,
            name, message)
        select id, clock_timestamp(), parent, 'cancelled', false, name,
            case when parent is null
                then 'None of the jobs that this job waited for failed, so it was not needed.'
            else format('Job %s, which this job waited for, %s.', parent, coalesce(
                (select case state when 'failed' then 'failed' else 'was cancelled' end
                 from queued.outcome where id = parent), 'is no longer kept')) end
        from queued.pending p, lateral (
            select min(parent_id) from queued.dependency where child_id = p.id and has_failed
        ) failed(parent)
        where id = any(cancelled);
        select json_agg(json_build_object('id', id, 'name', name, 'message', message)) into report
        from queued.outcome where id = any(cancelled);
    end if;
    return report;
end $$;
