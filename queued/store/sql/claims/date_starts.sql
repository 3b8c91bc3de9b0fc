-- Records that these undated jobs of a claim had started by this time, for its rate limits.
create function queued.date_starts(
    handler text, has_rate boolean, has_tenant_rate boolean, job_ids bigint[], started_by timestamptz
) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    if has_rate then
        insert into queued.permit (name, started_by, starts)
        values (handler, started_by, cardinality(job_ids));
    end if;
    if has_tenant_rate and isfinite(started_by) then
        insert into queued.tenant_permit (name, started_by, tenant, starts)
        select handler, started_by,
            coalesce((select tenant from queued.job where id = job_id), ''), count(*)
        from unnest(job_ids) job_id group by 3;
    end if;
end $$;
