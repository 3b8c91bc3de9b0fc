-- Plain completions, the common case. Gives way quickly to a row that someone holds locked, so
-- that the daemon can go round it with queued.settle.
create function queued.complete(
    ids bigint[], claims bigint[], durations_ms real[], results json[],
    out refused bigint[], out unblocks boolean
) language plpgsql set lock_timeout = '200ms' as $$
begin
    update queued.permit set started_by = least(started_by, statement_timestamp())
    where job_id between ids[1] and ids[cardinality(ids)] and job_id = any(ids)
        and claim = claims[width_bucket(job_id, ids)];
    select * into refused, unblocks from queued.archive(ids, claims, durations_ms, results);
end $$;
