-- Inserting an outcome is the only way to finish a job. This takes the job out of its stage, and
-- refuses the outcome if it was not there. It then counts the job, and frees what it held.
-- hand_over does all of that itself, since it gives the claim and the turn to another job.
create function queued.finish() returns trigger language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = on as $$
declare
    ran bigint[];
    tokens bigint[];
    unclaimed bigint[];
    first_id bigint;
    last_id bigint;
    wrong bigint;
    removed integer;
begin
    perform from finished where is_handed_over is null limit 1;
    if not found then
        return null;
    end if;
    with counted as (
        insert into queued.job_stats as s
        select date_trunc('minute', statement_timestamp()), name, state,
            coalesce(width_bucket(duration_ms, queued.duration_bounds_ms()), -1), pg_backend_pid(),
            count(*), coalesce(sum(duration_ms::float8), 0), coalesce(sum(waited_ms::float8), 0)
        from finished group by 2, 3, 4
        on conflict (period, name, state, bucket, writer) do update set
            jobs = s.jobs + excluded.jobs, duration_ms = s.duration_ms + excluded.duration_ms,
            waited_ms = s.waited_ms + excluded.waited_ms
    )
    select array_agg(id order by id) filter (where claim is not null),
        array_agg(distinct claim), array_agg(id) filter (where claim is null), min(id), max(id),
        min(id) filter (where case
            when state <> 'cancelled' then claim is null
            when claim is not null then
                (select cancel_requested_at from queued.job_state s where s.id = f.id) is null end)
    into ran, tokens, unclaimed, first_id, last_id, wrong from finished f;
    if wrong is not null then
        perform queued.refuse_move(wrong, case when wrong = any(ran) then 'running' else 'pending'
            end || ' to ' || (select state from finished where id = wrong));
    end if;
    if ran is not null and queued.remove_claimed(ran, tokens, true) <> cardinality(ran) then
        perform queued.refuse_move(ran[1], 'a claim that does not hold it to a final state');
    end if;
    if unclaimed is not null then
        delete from queued.pending where id = any(unclaimed);
        get diagnostics removed = row_count;
        if removed <> cardinality(unclaimed) then
            perform queued.refuse_move(unclaimed[1], 'running to cancelled without its claim');
        end if;
    end if;
    perform queued.release_holdings(ran || unclaimed, first_id, last_id);
    return null;
end $$;

create trigger finishes after insert on queued.outcome referencing new table as finished
    for each statement execute function queued.finish();
