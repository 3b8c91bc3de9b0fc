-- The counts of finished jobs, for charts and metrics.

create function queued.duration_bounds_ms() returns real[] language sql immutable
    return '{10, 100, 1000, 10000, 60000, 600000, 3600000}'::real[];

-- Keeps job_stats small: minutes for two hours, hours for eight days, then one total.
create function queued.fold_job_stats() returns void language plpgsql as $$
begin
    if pg_try_advisory_xact_lock('queued.job_stats'::regclass::oid::integer, 0) then
        with old as (
            select ctid, case
                when period < now() - interval '8 days' then '-infinity'
                when period < now() - interval '2 hours' then date_bin('1 hour', period, 'epoch')
                else period end as coarse
            from queued.job_stats where period < now() - interval '2 minutes'
            for update skip locked  -- an application's open transaction may have cancelled a job
        ), folded as (
            delete from queued.job_stats t using old
            where t.ctid = old.ctid and (t.writer <> 0 or t.period <> old.coarse)
            returning old.coarse, t.*
        )
        insert into queued.job_stats as t
        select coarse, name, state, bucket, -1, sum(jobs), sum(duration_ms), sum(waited_ms)
        from folded group by 1, 2, 3, 4;
        -- In two steps, since one statement must not both delete a row and add to it.
        with staged as (delete from queued.job_stats where writer = -1 returning *)
        insert into queued.job_stats as t
        select period, name, state, bucket, 0, jobs, duration_ms, waited_ms from staged
        on conflict (period, name, state, bucket, writer) do update set
            jobs = t.jobs + excluded.jobs,
            duration_ms = t.duration_ms + excluded.duration_ms,
            waited_ms = t.waited_ms + excluded.waited_ms;
    end if;
end $$;
