-- Carries out a deferred enqueue with a unique key. If `waiting` is still pending, its run will see
-- what the producer committed. Otherwise a new job has to follow. False if a lock is in the way.
create function queued.apply_unique(waiting bigint, new queued.job) returns boolean
language plpgsql set lock_timeout = '5ms' as $$
begin
    perform from queued.pending where id = waiting for key share;
    if found then
        insert into queued.job_state as s (id, is_contended) values (waiting, true)
        on conflict (id) do update set is_contended = true where not s.is_contended;
    else
        perform queued.insert_jobs(new, array[new.payload::text], (
            select job_id from queued.unique_lock
            where name = new.name and key = new.unique_key and given_up = 0));
    end if;
    return true;
exception when lock_not_available then
    return false;
end $$;
