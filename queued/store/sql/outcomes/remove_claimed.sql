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
        select token, name, cardinality(ids) as held, undated, has_rate, has_tenant_rate,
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
        count(queued.date_starts(name, has_rate, has_tenant_rate,
            array(select unnest(undated) except select unnest(kept_undated)),
            case when have_started then statement_timestamp() else '-infinity' end)
        ) filter (where cardinality(undated) > cardinality(kept_undated))
    into removed, dated from claim;
    return removed;
end $$;
