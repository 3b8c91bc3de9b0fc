-- A snapshot that shows these jobs as running does not show that one has become pending again, so a
-- cancellation would let it start. An insert does see such a row, and raises a serialization
-- failure. The caller holds the jobs' rows of `job`, so none becomes pending later.
create function queued.require_not_returned(running bigint[]) returns void language plpgsql as $$
begin
    insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, is_checked, name)
    select unnest(running), 'infinity', 'blocked', 0, 0, false, true, '' on conflict do nothing;
    raise sqlstate 'QD000';  -- The rollback removes the rows.
exception when sqlstate 'QD000' then
    null;
end $$;
