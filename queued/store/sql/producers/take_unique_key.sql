-- Returns the job that has the key: `new_id` if it has taken it.
--
-- A pending holder is kept from starting until the caller commits, so that it sees what the caller
-- has written. A holder that is being cancelled, or that is itself the caller, gives the key up.
-- One that has expired is cancelled. A command's connections name their job through PGAPPNAME.
create function queued.take_unique_key(job_name text, wanted text, new_id bigint, caller bigint)
returns bigint language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    holder bigint;
begin
    loop
        insert into queued.unique_lock (job_id, name, key) values (new_id, job_name, wanted)
        on conflict (name, key) where given_up = 0 do nothing;
        if found then
            return new_id;
        end if;
        select job_id into holder from queued.unique_lock
        where name = job_name and key = wanted and given_up = 0;
        continue when not found;  -- It has just finished.
        if (select expires_at <= statement_timestamp() from queued.pending where id = holder) then
            perform queued.cancel_expired(1, holder);
        end if;
        perform from queued.pending where id = holder for key share;
        if found then
            return holder;
        end if;
        continue when exists (select from queued.outcome where id = holder);
        if holder is distinct from caller
            and current_setting('application_name') <> 'queued job ' || holder
            and (select cancel_requested_at from queued.job_state where id = holder) is null
        then
            return holder;
        end if;
        perform from queued.job where id = holder for no key update;
        update queued.unique_lock set given_up = job_id where job_id = holder;
    end loop;
end $$;
