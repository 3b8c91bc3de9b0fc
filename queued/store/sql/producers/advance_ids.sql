-- Moves the id sequence past every stored id. Logical replication and some restores copy the jobs
-- but not the sequence. It runs under the planner settings of insert_jobs.
create function queued.advance_ids() returns void language plpgsql as $$
declare
    largest bigint;
begin
    -- Serializable producers would abort each other by reading where they all insert. The primary
    -- key refuses a duplicate for them.
    if current_setting('transaction_isolation') = 'serializable' then
        return;
    end if;
    -- The sequence is read after the snapshot is taken, so normally the range is empty.
    perform from queued.job
    where id > (select coalesce(pg_sequence_last_value('queued.job_id'), 0)) order by id limit 1;
    if not found then
        return;
    end if;
    begin
        -- One at a time, or a slow caller could set the sequence back below newly issued ids.
        perform pg_advisory_xact_lock('queued.job'::regclass::oid::integer, 0);
        largest := (select max(id) from queued.job);
        if nextval('queued.job_id') < largest then
            perform setval('queued.job_id', largest);
        end if;
        raise no_data_found;
    exception when no_data_found then
        null;  -- Rolling the block back releases the lock now. It does not undo setval.
    end;
end $$;
