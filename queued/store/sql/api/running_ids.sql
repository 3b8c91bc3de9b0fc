-- The view has no column that leads to the index of claimed jobs, so a search of it asks here.
create function queued.running_ids() returns bigint[] language plpgsql stable security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
begin
    return array(select id from queued.live where daemon_id is not null);
end $$;
