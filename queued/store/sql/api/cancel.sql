-- False if the job was final already, or does not exist.
create function queued.cancel(id bigint, by text default null) returns boolean language plpgsql
security definer set search_path = pg_catalog, pg_temp as $$
begin
    return cardinality(queued.cancel_many(array[id], "by")) > 0;
end $$;
