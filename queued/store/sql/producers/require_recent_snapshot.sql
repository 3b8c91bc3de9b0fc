-- A snapshot from before migration 2 sees none of the rows that it moved, so it would take a
-- finished job for a running one, and a pending job for one that does not exist.
create function queued.require_recent_snapshot() returns void language plpgsql as $$
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        if not exists (select from queued.migration where version = 2) then
            raise serialization_failure using
                message = 'the queue was upgraded after this transaction began';
        end if;
    end if;
end $$;
