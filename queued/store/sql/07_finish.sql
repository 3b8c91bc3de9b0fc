-- How a job leaves its stage for a final state.

-- Has a daemon look at these jobs: see the table `recheck` for the kinds. They share rows, each
-- small enough to be stored as it is. Returns how many jobs there were.
create function queued.add_rechecks(kind text, ids bigint[], tries integer default 0)
returns integer language plpgsql set plan_cache_mode = force_generic_plan set jit = off as $$
#variable_conflict use_variable
begin
    if cardinality(ids) > 0 then
        -- A slice is a flat array, as in remove_claimed.
        insert into queued.recheck (kind, tries, job_id, more_ids)
        select kind, tries, flat[n], flat[n + 1 : n + 199]
        from (select ids[:] offset 0) given(flat), generate_series(1, cardinality(ids), 200) n;
    end if;
    return coalesce(cardinality(ids), 0);
end $$;

-- Records that these undated jobs of a claim had started by this time, for its rate limits.
create function queued.date_starts(
    rated text[], tenant_rated text[], job_ids bigint[], started_by timestamptz
) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    insert into queued.permit (name, started_by, starts)
    select unnest(rated), started_by, cardinality(job_ids);
    if cardinality(tenant_rated) > 0 and isfinite(started_by) then
        insert into queued.tenant_permit (name, started_by, tenant, starts)
        select unnest(tenant_rated), started_by, tenant, starts from (
            select coalesce((select tenant from queued.job where id = job_id), ''), count(*)
            from unnest(job_ids) job_id group by 1) counted(tenant, starts);
    end if;
end $$;

-- Takes jobs out of these claims, and returns how many were there. `job_ids` must be ascending,
-- since they are found by binary search. The caller has locked the claims' rows.
create function queued.remove_claimed(job_ids bigint[], tokens bigint[], have_started boolean)
returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    removed integer;
    dated integer;
begin
    if cardinality(job_ids) = 1 then  -- A job that was claimed alone needs none of the work below.
        delete from queued.claimed where token = tokens[1] and ids = job_ids and undated is null;
        if found then
            return 1;
        end if;
    end if;
    -- A slice is a flat array. The variable itself might be flattened again for each element.
    with claim as materialized (
        select token, name, cardinality(ids) as held, undated, rated, tenant_rated,
            array(select id from unnest(ids) id
                  where id is distinct from job_ids[width_bucket(id, (select job_ids[:]))]) as kept,
            case when undated is not null then
                array(select unnest(undated) except select unnest(job_ids)) end as kept_undated
        from queued.claimed where token = any(tokens)
    ), emptied as (
        delete from queued.claimed c using claim
        where (c.token, c.name) = (claim.token, claim.name) and cardinality(kept) = 0
    ), shortened as (
        update queued.claimed c set ids = kept, undated = kept_undated from claim
        where (c.token, c.name) = (claim.token, claim.name)
            and cardinality(kept) between 1 and held - 1
    )
    select coalesce(sum(held - cardinality(kept)), 0),
        count(queued.date_starts(rated, tenant_rated,
            array(select unnest(undated) except select unnest(kept_undated)),
            case when have_started then statement_timestamp() else '-infinity' end)
        ) filter (where cardinality(undated) > cardinality(kept_undated))
    into removed, dated from claim;
    return removed;
end $$;

-- What any of the jobs in a range of ids takes part in. One probe of each table for the whole
-- range spares plain jobs a search for each id. Its callers pin the plan.
create function queued.holdings_between(
    first_id bigint, last_id bigint, out has_key boolean, out is_in_line boolean,
    out has_dependants boolean, out has_parents boolean
) language plpgsql as $$
begin
    select exists (select from queued.job_key where job_id between first_id and last_id),
        exists (select from queued.serial_line where job_id between first_id and last_id),
        exists (select from queued.dependency where parent_id between first_id and last_id),
        exists (select from queued.dependency where child_id between first_id and last_id)
    into has_key, is_in_line, has_dependants, has_parents;
end $$;

-- Inserting an outcome is the only way to finish a job. This takes the job out of its stage, and
-- refuses the outcome if it was not there. It then counts the job, and has `unblock` free
-- what it held.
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
    held record;
begin
    perform from finished limit 1;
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
    held := queued.holdings_between(first_id, last_id);
    -- The snapshot of a caller at a stricter level may be older than the jobs that wait for these.
    if held.has_key or held.is_in_line or held.has_dependants or held.has_parents
        or current_setting('transaction_isolation') <> 'read committed'
    then
        perform queued.add_rechecks('awaited', ran || unclaimed);
    end if;
    return null;
end $$;

create trigger finishes after insert on queued.outcome referencing new table as finished
    for each statement execute function queued.finish();
