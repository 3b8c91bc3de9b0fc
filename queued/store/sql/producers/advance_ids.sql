-- Moves the id sequence past every stored id. Logical replication and some restores copy the jobs
-- but not the sequence, and a new job with a finished job's id could never be finished.
create function queued.advance_ids() returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    largest bigint;
begin
    -- The sequence is read after the statement's snapshot is taken, so normally both ranges are
    -- empty. Serializable producers do not read the range of `live`: they also insert there, so
    -- they would abort each other. The primary key of `live` refuses a duplicate for them.
    perform from (select coalesce(pg_sequence_last_value('queued.live_id_seq'), 0) offset 0) s(last)
    where (select id from queued.history where id > last order by id limit 1) is not null
        or case when current_setting('transaction_isolation') <> 'serializable' then
            (select id from queued.live where id > last order by id limit 1) is not null end;
    if not found then
        return;
    end if;
    begin
        -- One at a time, or a slow caller could set the sequence back below newly issued ids.
        perform pg_advisory_xact_lock('queued.live'::regclass::oid::integer, 0);
        largest := greatest((select max(id) from queued.live), (select max(id) from queued.history));
        if nextval('queued.live_id_seq') < largest then
            perform setval('queued.live_id_seq', largest);
        end if;
        raise no_data_found;
    exception when no_data_found then
        null;  -- Rolling the block back releases the lock now. It does not undo setval.
    end;
end $$;
