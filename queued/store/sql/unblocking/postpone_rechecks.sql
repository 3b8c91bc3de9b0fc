-- Puts back the jobs that are neither `locked` by us nor in a claim that we can lock. Returns how
-- many. Whoever finishes one of the others later will see the jobs that wait for it.
create function queued.postpone_rechecks(job_ids bigint[], locked bigint[], tries integer)
returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    others bigint[] := array(select unnest(job_ids) except select unnest(locked));
    postponed integer;
begin
    insert into queued.recheck
    select id, postpone_rechecks.tries from (
        select unnest(others)
        except
        select unnest(ids) from (
            select ids from queued.claimed
            where exists (select unnest(ids) intersect select unnest(others))
            for key share skip locked) lockable
    ) unsettled(id);
    get diagnostics postponed = row_count;
    return postponed;
end $$;
