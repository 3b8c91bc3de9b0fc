-- Deletes finished jobs, but nothing that an unfinished job needs. Retention also keeps what a
-- retry would need, and completed jobs until their unique_for ends. An operator's purge does not.

-- Those of these locked jobs that no dependant needs. An unfinished dependant needs its parents.
-- With `keeps_retryable`, one that can still be retried needs those that completed. Either kind of job
-- needs all its children, and the job whose failure or cancellation it reports.
create function queued.unneeded(ids bigint[], keeps_retryable boolean) returns bigint[]
language plpgsql as $$
begin
    -- One probe for each job, since `after && ids` costs the jobs times all their dependants.
    return array(
        select id from queued.outcome p where id = any(ids) and (
            select true from queued.dependants(p.id) d
            left join lateral (select * from queued.outcome where id = d.id offset 0) o on true
            where o.id is null or keeps_retryable and p.state = 'completed'
                and o.state <> 'completed' and o.retried_as is null
            limit 1) is null and (
            select true from (
                select id from queued.callers(p.id)
                union all
                select j.id from queued.job_report r, lateral (
                    select id from queued.job where id = (select queued.latest(r.report_id)) offset 0) j
                where r.job_id = p.id) c
            left join lateral (select * from queued.outcome where id = c.id offset 0) o on true
            where o.id is null or keeps_retryable and o.state <> 'completed' and o.retried_as is null
            limit 1) is null);
end $$;

-- Leaves out the jobs that a parent's retry could bring back. Such a job is kept until one of its
-- parents is deleted, which may be one of these jobs, so a whole chain goes at once.
create function queued.beyond_retry(ids bigint[]) returns bigint[] language plpgsql as $$
declare
    are_coming_back boolean := exists (
        select from queued.recheck where kind in ('retried', 'dependant'));
    dependants bigint[];
    doomed bigint[];
    dependant record;
begin
    select array_agg(id) filter (where may_return), array_agg(id) filter (where not may_return)
    into dependants, doomed from (
        select id, cancelled_by_parent is not null and retried_as is null as may_return
        from queued.outcome where id = any(ids)) finished;
    if are_coming_back then
        return doomed;
    end if;
    for dependant in
        select j.id, seen.* from queued.job j, lateral (
            select bool_and(is_kept) as has_parents,
                array_agg(latest_id) filter (where state <> 'completed') as causes
            from queued.parents(j.after)) seen
        where j.id = any(dependants) order by j.id
    loop
        if not dependant.has_parents or dependant.causes is null or dependant.causes && doomed then
            doomed := doomed || dependant.id;
        end if;
    end loop;
    return doomed;
end $$;

-- Deletes the rows of these identities that nothing needs. While the latest job is kept, so are the
-- signals, the original's row, and that of a deleted job that a signal, a dependant or a step names.
-- If it has children, all rows are kept, since each child names the job that stored it.
create function queued.trim_identities(originals bigint[]) returns void language plpgsql as $$
begin
    delete from queued.job_signal where job_id = any(array(
        select id from queued.latest_jobs l where original_id = any(originals)
            and (select true from queued.job where id = l.latest_id) is null));
    delete from queued.job_identity where job_id = any(array(
        select id from queued.latest_jobs l
        where original_id = any(originals) and (select true from queued.job where id = l.id) is null
            and ((select true from queued.job where id = l.latest_id) is null or id <> original_id
                and not exists (select from queued.job_signal where job_id = l.id)
                and not exists (select from queued.step_children where job_id = l.latest_id)
                and not exists (select from queued.dependants(l.id))
                and not exists (select from queued.callers(l.id)))));
    delete from queued.latest_job l where original_id = any(originals)
        and (select true from queued.job_identity where original_id = l.original_id limit 1) is null;
end $$;

-- Locks those of these jobs that no open transaction has named as a parent, under any of their ids,
-- and whose key none has taken over.
create function queued.lock_unnamed(ids bigint[]) returns bigint[] language plpgsql as $$
begin
    return array(
        select id from (select id from queued.job where id = any(ids) for update skip locked) locked
        except
        select l.id from queued.latest_jobs l, lateral (
            select job_id from queued.job_identity where original_id = l.original_id offset 0) other
        where l.id = any(ids) and l.latest_id = l.id
            and (select true from queued.job where id = other.job_id)
            and (select true from queued.job where id = other.job_id for update skip locked) is null
        except
        select job_id from queued.job_key k where job_id = any(ids) and (
            select true from queued.job_key where job_id = k.job_id for update skip locked) is null);
end $$;

-- Deletes those of these jobs that are finished and not needed, and returns how many.
create function queued.purge(ids bigint[], keeps_retryable boolean default false) returns integer
language plpgsql set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan
set enable_bitmapscan = on set enable_sort = on  -- `expire` has them off, and job_after needs a bitmap.
as $$
declare
    purged bigint[] := queued.lock_unnamed(ids);
begin
    purged := queued.unneeded(purged, keeps_retryable);
    if keeps_retryable then
        purged := queued.beyond_retry(purged);
    end if;
    delete from queued.outcome where id = any(purged);
    delete from queued.job where id = any(purged);
    delete from queued.job_state where id = any(purged);
    delete from queued.attempt where job_id = any(purged);
    delete from queued.job_output where job_id = any(purged);
    delete from queued.step where job_id = any(purged);
    delete from queued.step_enqueue where job_id = any(purged);
    delete from queued.step_children where job_id = any(purged);
    delete from queued.job_report where job_id = any(purged);
    delete from queued.job_signal s
    where job_id = any(purged) and (select true from queued.job_identity where job_id = s.job_id) is null;
    delete from queued.job_key where job_id = any(purged);
    perform queued.trim_identities(
        array(select distinct original_id from queued.job_identity where job_id = any(purged)));
    return coalesce(cardinality(purged), 0);
end $$;

-- Deletes the old jobs among the next in this state. Returns where to go on, or NULL at the end.
-- It walks by id and stops at jobs too young to have expired, which spares every job an index.
create function queued.expire(
    final_state queued.state, kept interval, after_id bigint, batch_size integer
) returns bigint language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_sort = off as $$
declare
    expired bigint[];
    first_id bigint;
    last_id bigint;
begin
    select array_agg(id) filter (where finished_at < now() - kept), min(id),
        case when count(*) = batch_size then max(id) end
    into expired, first_id, last_id from (
        (select id, finished_at from queued.outcome
         where final_state = 'completed' and state = 'completed' and id > after_id
         order by id limit batch_size)
        union all
        (select id, finished_at from queued.outcome
         where final_state <> 'completed' and state <> 'completed' and state = final_state
             and id > after_id order by state, id limit batch_size)
    ) seen;
    if (select created_at from queued.job where id = first_id) >= now() - kept then
        last_id := null;
    end if;
    if final_state = 'completed' then  -- This comes before `purge`, whose locks write to each row.
        select array_agg(id) into expired from queued.job
        where id = any(expired) and (unique_until > now()) is not true;
    end if;
    if expired is not null then
        perform queued.purge(expired, keeps_retryable => true);
    end if;
    return last_id;
end $$;

-- Deletes the next of the stored values that have expired, and returns how many.
create function queued.expire_values(batch_size integer) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    deleted integer;
begin
    delete from queued.stored_value where ctid = any(array(
        select ctid from queued.stored_value where expires_at <= now()
        order by expires_at limit batch_size for update skip locked));
    get diagnostics deleted = row_count;
    return deleted;
end $$;
