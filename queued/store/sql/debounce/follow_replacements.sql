-- Makes the jobs that wait for one of these finished jobs wait for the job that replaced it, if one
-- did. Returns the finished jobs that have dependants left, which it has put back into `recheck`.
-- It relies on the planner settings of `unblock`.
create function queued.follow_replacements(final bigint[], next_try integer) returns bigint[]
language plpgsql as $$
declare
    replaced bigint;
    newest bigint;
    later bigint;
    children bigint[];
    postponed bigint[] := '{}';
begin
    for replaced, later in
        select id, replaced_by from queued.job_state where id = any(final) and replaced_by is not null
    loop
        while later is not null loop
            newest := queued.latest_retry(later);
            later := (select replaced_by from queued.job_state where id = newest);
        end loop;
        children := array(
            select id from queued.job where id = any(array(
                select child_id from queued.dependency where parent_id = replaced and not has_failed))
            for no key update skip locked);  -- A transaction that is cancelling a job holds it.
        update queued.job
        set after = array(select distinct unnest(array_replace(after, replaced, newest)) order by 1)
        where id = any(children);
        with moved as (
            delete from queued.dependency where child_id = any(children) and parent_id = replaced
            returning child_id, must_complete
        )
        insert into queued.dependency (child_id, parent_id, must_complete)
        select child_id, newest, must_complete from moved on conflict do nothing;
        if cardinality(children) > 0 then  -- The replacement may have finished already.
            perform queued.add_rechecks(newest || children);
        end if;
        if exists (select from queued.dependency where parent_id = replaced and not has_failed) then
            insert into queued.recheck values (replaced, next_try);
            postponed := postponed || replaced;
        end if;
    end loop;
    return postponed;
end $$;
