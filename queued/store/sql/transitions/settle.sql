-- Stores ends of any kind, given in ascending id order. A step without an outcome is a job that
-- never started. Answers for each job with the state that it took, 'busy' (its row is locked; ask
-- again), 'stored' (by an earlier call whose reply was lost) or 'refused' (the claim is over).
create function queued.settle(steps_json json) returns table (job_id bigint, answer text)
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    steps queued.step[] := array(
        select s from json_populate_recordset(null::queued.step, steps_json) s);
    ids bigint[] := array(select id from unnest(steps));
    held bigint[];
    cancelling bigint[];
    job bigint;
    place integer;
begin
    select coalesce(array_agg(id), '{}'),
        coalesce(array_agg(id) filter (where state = 'cancel_requested'), '{}')
    into held, cancelling
    from (
        select id, state from queued.live
        where id = any(ids) and claim = steps[width_bucket(id, ids)].claim
        for update skip locked
    ) locked;

    foreach job in array cancelling loop
        place := width_bucket(job, ids);
        if steps[place].state = 'pending' then
            steps[place].state := 'cancelled';
            steps[place].message := 'The job was cancelled.';
        end if;
    end loop;
    -- Only a request can cancel a job, so one that claims to have honoured none has failed.
    for job in select id from unnest(steps) where state = 'cancelled' and id <> all(cancelling) loop
        place := width_bucket(job, ids);
        steps[place].state := 'failed';
        steps[place].message := 'The job failed.';
        steps[place].error := 'The handler stopped as if cancelled, but nobody had asked it to';
        steps[place].diagnostics := steps[place].error;
    end loop;

    insert into queued.attempt
    select l.id, l.claim, l.started_at, statement_timestamp(), l.attempts, s.duration_ms, l.host,
        s.outcome, s.message, s.error, s.diagnostics
    from queued.live l, lateral (select (steps[width_bucket(l.id, ids)]).* offset 0) s
    where l.id = any(held) and s.outcome <> 'completed';

    update queued.permit p set started_by = case
        when steps[width_bucket(p.job_id, ids)].outcome is null then '-infinity'
        else least(started_by, statement_timestamp()) end
    where p.job_id = any(held) and claim = steps[width_bucket(p.job_id, ids)].claim;

    update queued.live l
    set (attempts, phase, percent) = (
        select l.attempts - s.refund::integer, coalesce(s.phase, l.phase),
            coalesce(s.percent, l.percent)
        from (select (steps[width_bucket(l.id, ids)]).*) s)
    where id = any(held) and (
        select s.state <> 'pending' and (s.refund or s.phase is not null or s.percent is not null)
        from (select (steps[width_bucket(l.id, ids)]).*) s);

    update queued.live l
    set (state, daemon_id, claim, ahead, phase, percent, attempts, solo, run_at, gate, started_at,
         message, result) = (
        select s.state, null::bigint, null::bigint, false, null, null::float8,
            l.attempts - s.refund::integer, l.solo or s.isolate, due.at, queued.open_gate(due.at),
            (select max(a.started_at) from queued.attempt a where a.job_id = l.id),
            case when s.outcome is null then l.message else s.message end,
            case when s.outcome is null then l.result else s.result::json end
        from (select (steps[width_bucket(l.id, ids)]).* offset 0) s,
            coalesce(statement_timestamp() + make_interval(secs => s.delay_s), l.run_at) due(at))
    where id = any(held) and steps[width_bucket(id, ids)].state = 'pending';
    if found then
        perform queued.wake('');
    end if;

    perform queued.archive(
        array_agg(id), array_agg(claim), array_agg(duration_ms), array_agg(result::json),
        array_agg(state), array_agg(message))
    from (
        select * from unnest(steps)
        where state <> 'pending' and id in (select unnest(held)) order by id
    ) final having count(*) > 0;

    return query
    select s.id, case
        when s.id in (select unnest(held)) then s.state::text
        when (select l.claim from queued.live l where l.id = s.id) = s.claim then 'busy'
        when (select h.claim = s.claim and h.state = 'completed' and s.state = 'completed'
              from queued.history h where h.id = s.id)
          or (select a.outcome = s.outcome from queued.attempt a
              where a.job_id = s.id and a.claim = s.claim) then 'stored'
        else 'refused' end
    from unnest(steps) s;
end $$;
