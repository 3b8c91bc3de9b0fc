-- Whether open transactions overlap on this pending job, or have done so, while a daemon runs.
-- If each of them locked the job, there might never be a moment in which it could be claimed.
create function queued.is_contended(job bigint) returns boolean language plpgsql as $$
begin
    if not exists (select from queued.daemon where id is not null) then
        return false;
    elsif (select is_contended from queued.job_state where id = job) then
        return true;
    end if;
    perform from queued.pending where id = job for update skip locked;
    if found then
        raise sqlstate 'QD000';  -- The rollback releases the lock.
    end if;
    return exists (select from queued.pending where id = job);
exception when sqlstate 'QD000' then
    return false;
end $$;
