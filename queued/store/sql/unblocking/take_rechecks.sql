-- Removes the next rows of `recheck`, and returns their distinct jobs in order. Jobs that share a
-- row need little work each, so five of them count as one towards `batch_size`. `count` leaves out
-- job 0, which only says that dependants wait to be retried. It relies on the settings of `unblock`.
create function queued.take_rechecks(
    batch_size integer, out ids bigint[], out count integer, out next_try integer,
    out has_retries boolean
) language plpgsql as $$
begin
    with taken as (
        delete from queued.recheck where ctid = any(array(
            select ctid from (
                select ctid, sum(1 + cardinality(more_ids) / 5) over (order by tries, job_id
                    rows unbounded preceding) - cardinality(more_ids) / 5 as place
                from queued.recheck order by tries, job_id limit batch_size) next
            where place <= batch_size))
        returning job_id || more_ids as job_ids, tries
    )
    select array_agg(distinct id order by id), count(nullif(id, 0)), max(tries) + 1,
        (select true from queued.dependant_retry order by job_id limit 1)
    into ids, count, next_try, has_retries from (select unnest(job_ids) as id, tries from taken) t;
end $$;
