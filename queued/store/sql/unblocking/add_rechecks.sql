-- Has `unblock` look at these jobs. They share rows, each small enough to be stored as it is.
create function queued.add_rechecks(ids bigint[]) returns void
language plpgsql set plan_cache_mode = force_generic_plan set jit = off as $$
begin
    -- A slice is a flat array, as in remove_claimed.
    insert into queued.recheck (job_id, more_ids)
    select flat[n], flat[n + 1 : n + 199]
    from (select ids[:] offset 0) given(flat), generate_series(1, cardinality(ids), 200) n;
end $$;
