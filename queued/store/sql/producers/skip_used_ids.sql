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
