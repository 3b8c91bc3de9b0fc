-- Makes the jobs that wait for one of these finished jobs wait for the job that replaced it, if one
-- did. Returns the replaced jobs, and how many of them it has put back into `recheck` because they
-- have dependants left. It relies on the planner settings of `unblock`.
create function queued.follow_replacements(
    final bigint[], next_try integer, out replaced_ids bigint[], out postponed integer
) language plpgsql as $$
declare
    replaced bigint;
    newest bigint;
    later bigint;
    children bigint[];
begin
    postponed := 0;
    for replaced, later in
        select id, replaced_by from queued.job_state where id = any(final) and replaced_by is not null
    loop
        replaced_ids := replaced_ids || replaced;
        while later is not null loop
            newest := queued.latest_retry(later);
            later := (select replaced_by from queued.job_state where id = newest);
        end loop;
        children := array(
            select id from queued.job where id = any(array(
                select child_id from queued.dependency where parent_id = replaced and not has_failed
                limit 2000))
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
            postponed := postponed + 1;
        end if;
    end loop;
end $$;
