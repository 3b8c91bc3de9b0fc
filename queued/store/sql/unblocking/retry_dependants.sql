-- Retries the next jobs that note_dependants has noted, and returns how many it has done with.
-- Each retry notes its own dependants. A job with another parent that has not been retried is
-- refused, and that parent's retry notes it again. One that is still pending waits to be cancelled.
--
-- A call takes 50 jobs or 50 ms at most, so that it holds up no daemon, and stays within the 64
-- subtransactions that PostgreSQL tracks cheaply.
create function queued.retry_dependants(waits_for_turn boolean) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    turn integer := 'queued.dependant_retry'::regclass::oid::integer;
    usual_timeout text := current_setting('lock_timeout');
    deadline timestamptz;
    dependant bigint := 0;
    done integer := 0;
begin
    if (select true from queued.dependant_retry order by job_id limit 1) is null then
        return 0;
    elsif waits_for_turn then
        perform pg_advisory_xact_lock(turn, 0);
    end if;
    if pg_try_advisory_xact_lock(turn, 0) then
        deadline := clock_timestamp() + interval '50 ms';
        perform set_config('lock_timeout', '5ms', true);
        for n in 1 .. 50 loop
            select job_id into dependant from queued.dependant_retry
            where job_id > dependant and (select true from queued.pending where id = job_id) is null
            order by job_id limit 1;
            exit when not found;
            begin
                delete from queued.dependant_retry where job_id = dependant;
                perform queued.retry(id, null, null) from queued.outcome
                where id = dependant and cancelled_by_parent is not null;
                done := done + 1;
            exception when lock_not_available then
                null;  -- An open transaction holds the job or its key. A later call tries again.
            when invalid_parameter_value then  -- Another of its parents has just been purged.
                delete from queued.dependant_retry where job_id = dependant;
            end;
            exit when clock_timestamp() > deadline;
        end loop;
        perform set_config('lock_timeout', usual_timeout, true);
    end if;
    -- While any are left, daemons must keep calling `unblock`. It does not count job 0 as work,
    -- so they do not spin while a dependant is locked.
    insert into queued.recheck (job_id, tries)
    select 0, 1 from queued.dependant_retry order by job_id limit 1;
    return done;
end $$;
