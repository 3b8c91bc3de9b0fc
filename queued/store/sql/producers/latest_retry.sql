-- A job's newest retry, or the job itself.
create function queued.latest_retry(job bigint) returns bigint language plpgsql stable as $$
declare
    next_job bigint;
begin
    loop
        select retried_as into next_job from queued.outcome where id = job;
        exit when next_job is null;
        job := next_job;
    end loop;
    return job;
end $$;
