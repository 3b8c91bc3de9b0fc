create function queued.key_holder(job_name text, held_key text) returns bigint language plpgsql
set enable_seqscan = off as $$
begin
    return (select id from queued.live where name = job_name and unique_key = held_key);
end $$;
