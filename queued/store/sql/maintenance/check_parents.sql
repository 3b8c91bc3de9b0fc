-- Decides what an unchecked job with `after` waits for. The job's row must be locked. Returns
-- 'after', 'unchecked' (a parent is finishing right now), 'key' (they have all completed) or NULL
-- (one cannot, so the job is cancelled).
create function queued.check_parents(child bigint, parents bigint[]) returns queued.gate
language plpgsql set enable_seqscan = off set enable_bitmapscan = off as $$
declare
    -- A parent that is locked cannot finish without seeing the blockers made below.
    awaited bigint[] := array(
        select id from queued.live where id = any(parents) for key share skip locked);
    unhappy record;
begin
    select parent, j.state into unhappy
    from (select unnest(parents) except select unnest(awaited)) other(parent),
        lateral (select (select state from queued.jobs where id = parent)) j(state)
    where j.state is distinct from 'completed'
    order by j.state desc nulls first, parent limit 1;
    if found and unhappy.state < 'completed' then
        return 'unchecked';
    elsif found then
        perform queued.archive(array[child], null, null, null, '{cancelled}', array[format(
            'Job %s, which this job waited for, %s.', unhappy.parent, case unhappy.state
                when 'failed' then 'failed' when 'cancelled' then 'was cancelled'
                else 'is no longer kept' end)]);
        return null;
    elsif cardinality(awaited) > 0 then
        insert into queued.blocker select unnest(awaited), child on conflict do nothing;
        return 'after';
    end if;
    return 'key';
end $$;
