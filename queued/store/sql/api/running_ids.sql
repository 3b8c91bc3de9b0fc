-- The ids of the claimed jobs. A search of the view by state can start from these.
create function queued.running_ids() returns bigint[] language plpgsql stable security definer
set search_path = pg_catalog, pg_temp as $$
begin
    perform queued.require_grant('running_ids');
    return array(select unnest(ids) from queued.claimed);
end $$;
