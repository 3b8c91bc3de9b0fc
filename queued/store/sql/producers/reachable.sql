create function queued.reachable(job bigint, only_owner text) returns boolean language plpgsql stable
set enable_seqscan = off as $$
begin
    return coalesce(
        (select only_owner is null or owner = only_owner from queued.jobs where id = job), false);
end $$;
