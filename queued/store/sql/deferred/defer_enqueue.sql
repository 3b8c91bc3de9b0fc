-- Leaves an enqueue that belongs to a waiting job for a daemon, which carries it out after the
-- commit. This does not keep the job from starting.
create function queued.defer_enqueue(waiting bigint, version bigint, new queued.job, body text)
returns void language plpgsql as $$
begin
    perform queued.payload_bytes(body);
    new.payload := null;
    insert into queued.deferred_enqueue values (waiting, version, to_jsonb(new), body::json);
    insert into queued.recheck (job_id) values (waiting);
end $$;
