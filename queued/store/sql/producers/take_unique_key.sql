-- Returns the job that has the unique key of `new`: `new` itself if it has taken it.
--
-- A pending holder is kept from starting until the caller commits, so that it sees what the caller
-- has written. If that could keep it from ever starting, the enqueue is deferred instead. A holder
-- that has expired is cancelled. A running one gives the key up if it is being cancelled, or if
-- `new` is its successor.
create function queued.take_unique_key(new queued.job, body text, caller bigint)
returns bigint language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    holder bigint;
    has_expired boolean;
    is_late boolean;
begin
    loop
        insert into queued.unique_lock (job_id, name, key) values (new.id, new.name, new.unique_key)
        on conflict (name, key) where given_up = 0 do nothing;
        if found then
            return new.id;
        end if;
        select job_id into holder from queued.unique_lock
        where name = new.name and key = new.unique_key and given_up = 0;
        continue when not found;  -- It has just finished.
        select expires_at <= statement_timestamp(),
            xmax <> 0 and due_at < clock_timestamp() - interval '2 s'  -- No xmax: never locked.
        into has_expired, is_late from queued.pending where id = holder;
        if has_expired then
            perform queued.cancel_expired(1, holder);
        elsif is_late and new.retry_of is null then  -- A retry is told which job does its work.
            if queued.is_contended(holder) then
                perform queued.defer_enqueue(holder, new.id, new, body);
                return holder;
            end if;
        end if;
        perform from queued.pending where id = holder for key share;
        if found then
            return holder;
        end if;
        continue when exists (select from queued.outcome where id = holder);
        if not queued.is_successor(new, holder, caller)
            and (select cancel_requested_at from queued.job_state where id = holder) is null
        then
            return holder;
        end if;
        perform from queued.job where id = holder for no key update;
        update queued.unique_lock set given_up = job_id where job_id = holder;
    end loop;
end $$;
