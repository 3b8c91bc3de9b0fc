-- Returns `job_id`, or fails the statement that has just stored that job if its owner now has more
-- than `max_pending` pending jobs. An older job, as a unique key returns, adds nothing and passes.
--
-- The lock is held until the commit, so each count sees every job that an earlier one let in.
create function queued.within_backlog(job_id bigint, max_pending integer) returns bigint
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    its_owner text collate "C" :=
        (select owner from queued.job where id = job_id and created_at = statement_timestamp());
begin
    if its_owner is not null and max_pending is not null then
        perform pg_advisory_xact_lock('queued.pending'::regclass::integer, hashtext(its_owner));
        perform from queued.pending where owner = its_owner and owner <> ''
        offset max_pending limit 1;
        if found then
            raise sqlstate 'QD429' using message = format(
                'The limit of pending jobs (max_pending) is %s. Try again when one has started.',
                max_pending);
        end if;
    end if;
    return job_id;
end $$;
