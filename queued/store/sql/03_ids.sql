-- Keeps the id sequence ahead of the stored jobs, however the database was copied.

-- The slow part of advance_ids. Large tables are read only by index, so that it fits any timeout.
create function queued.skip_used_ids(drawn bigint) returns void language plpgsql
set jit = off as $$
declare
    largest bigint;
    gap bigint;
begin
    -- One at a time, or a slow caller could set the sequence back below newly issued ids.
    perform pg_advisory_xact_lock('queued.job'::regclass::oid::integer, 0);
    largest := greatest(drawn, (select max(id) from queued.job));
    if largest > coalesce(pg_sequence_last_value('queued.job_id'), 0) then
        largest := greatest(largest, (select max(version) from queued.deferred_enqueue),
            (select max(last_job_id) from queued.schedule));
        gap := largest - coalesce(pg_sequence_last_value('queued.job_id'), 0);
        if gap > 10000 then
            perform setval('queued.job_id', largest);
        else  -- Other producers might cross so small a gap just before setval.
            perform nextval('queued.job_id') from generate_series(1, gap);
        end if;
    end if;
    raise no_data_found;
exception when no_data_found then
    null;  -- Rolling the block back releases the lock now. It does not undo setval or nextval.
end $$;

-- Moves the id sequence past the numbers that are in use. Logical replication and some
-- restores copy the jobs but not the sequence. It notices that by the ids of jobs, or by `drawn`,
-- another such number that the caller has seen. Its callers must turn enable_seqscan off.
create function queued.advance_ids(drawn bigint default 0) returns void language plpgsql as $$
begin
    if pg_sequence_last_value('queued.job_id') >= drawn then
        -- Serializable producers would abort each other by reading where they all insert.
        if current_setting('transaction_isolation') = 'serializable' then
            return;
        end if;
        -- The sequence is read after the snapshot is taken, so normally the range is empty.
        perform from queued.job
        where id > (select coalesce(pg_sequence_last_value('queued.job_id'), 0)) order by id limit 1;
        if not found then
            return;
        end if;
    end if;
    perform queued.skip_used_ids(drawn);
end $$;

-- A daemon may have connected to a copy of the database. It moves the id sequence on for itself, and
-- for serializable producers, which cannot check it.
create function queued.keep_ids_ahead() returns trigger language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    perform queued.advance_ids();
    return null;
end $$;

create trigger advances_ids after insert or update of heartbeat_at on queued.daemon
    for each row execute function queued.keep_ids_ahead();
