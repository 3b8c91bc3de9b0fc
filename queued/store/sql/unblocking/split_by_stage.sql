-- Splits distinct ids into the final jobs and the unfinished ones that `unblock` has to lock.
-- `unsuccessful` has the final ones that did not complete, and a purged job counts as one of those.
-- It has no settings of its own, since only `unblock` calls it.
create function queued.split_by_stage(
    ids bigint[], out final bigint[], out unsuccessful bigint[], out unfinished bigint[]
) language plpgsql as $$
declare
    others bigint[];
    pending bigint[];
    purged bigint[];
begin
    -- One index scan for all ids costs far less than one for each.
    select array_agg(id), array_agg(id) filter (where state <> 'completed')
    into final, unsuccessful from queued.outcome where id = any(ids);
    if cardinality(final) = cardinality(ids) then
        return;
    end if;
    others := array(select unnest(ids) except select unnest(final));
    -- A row with no xmax has never been locked, so whoever finishes its job has yet to begin, and
    -- will see the jobs that wait for it.
    select array_agg(id), array_agg(id) filter (where wait_state = 'blocked' or not xmax = 0)
    into pending, unfinished from queued.pending where id = any(others);
    if cardinality(pending) = cardinality(others) then
        return;
    end if;
    others := array(select unnest(others) except select unnest(pending));
    purged := array(
        select unnest(others) except select id from queued.job where id = any(others));
    unfinished := unfinished || array(select unnest(others) except select unnest(purged));
    final := nullif(final || purged, '{}');
    unsuccessful := unsuccessful || purged;
end $$;
