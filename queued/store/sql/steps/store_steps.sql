-- Stores the steps of jobs that their claims still hold, and returns those jobs and claims. The
-- lock keeps a job from leaving its claim until the commit, so its next attempt sees the step. A
-- second call with the same steps changes nothing.
create function queued.store_steps(steps json) returns table (job_id bigint, claim bigint)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_column
begin
    return query
    with given as (
        select * from json_to_recordset(steps) as (
            job_id bigint, claim bigint, number integer, name text, result text, sleep_s float8)
    ), claims as materialized (
        select token, ids from queued.claimed where token = any(array(select claim from given))
        order by token, name for share
    ), held as (
        select g.* from given g join claims c on c.token = g.claim and g.job_id = any(c.ids)
    ), stored as (
        insert into queued.step (job_id, stored_at, wake_at, number, name, result)
        select job_id, statement_timestamp(),
            statement_timestamp() + make_interval(secs => sleep_s), number, name, result
        from held on conflict do nothing
    )
    select job_id, claim from held;
end $$;
