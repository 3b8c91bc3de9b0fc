-- Of the producers that find no waiting job at the same moment, lets one store it. `place` names
-- the line and its last job. The others get false once that producer has committed.
--
-- One that has waited too long stores its job too, which cannot deadlock. See keep_newest.
create function queued.may_follow(job_name text, place text, new_id bigint, may_wait boolean)
returns boolean language plpgsql set lock_timeout = '100ms' as $$
begin
    if not may_wait then
        set local lock_timeout = '1ms';
    end if;
    insert into queued.unique_lock (job_id, name, key) values (new_id, job_name, place)
    on conflict (name, key) where given_up = 0 do nothing;
    return found;
exception when lock_not_available or deadlock_detected then
    return true;
end $$;
