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
