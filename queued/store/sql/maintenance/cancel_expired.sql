-- Cancels pending jobs whose time to start has passed: the next ones, or just `only_job`. Returns
-- how many, as a JSON object by handler, or NULL if there were none that it could lock.
create function queued.cancel_expired(batch_size integer, only_job bigint default null) returns json
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    rows tid[];
    counts json;
begin
    if only_job is null then
        rows := array(
            select ctid from queued.pending where expires_at <= statement_timestamp()
            order by expires_at limit batch_size for update skip locked);
    else
        rows := array(
            select ctid from queued.pending
            where id = only_job and (expires_at <= statement_timestamp()) is true for update);
    end if;
    if cardinality(rows) = 0 then
        return null;
    end if;
    with cancelled as (
        insert into queued.outcome (id, finished_at, state, counts_attempt, name, message)
        select id, clock_timestamp(), 'cancelled', false, name,
            case when (select started_at from queued.job_state where id = p.id) is null
                then 'The job expired before it could start.'
                else 'The job expired while it waited for another attempt.' end
        from queued.pending p where ctid = any(rows)
        returning name
    )
    select json_object_agg(name, jobs) into counts
    from (select name, count(*) as jobs from cancelled group by name) counted;
    perform queued.wake('');
    return counts;
end $$;
