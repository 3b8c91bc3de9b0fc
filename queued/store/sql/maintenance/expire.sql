-- Deletes the old jobs among the next in this state. Returns where to go on, or NULL at the end.
-- It walks by id and stops at jobs too young to have expired, which spares every job an index.
create function queued.expire(
    final_state queued.state, kept interval, after_id bigint, batch_size integer
) returns bigint language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_sort = off as $$
declare
    expired bigint[];
    first_id bigint;
    last_id bigint;
begin
    select array_agg(id) filter (where finished_at < now() - kept), min(id),
        case when count(*) = batch_size then max(id) end
    into expired, first_id, last_id from (
        (select id, finished_at from queued.outcome
         where final_state = 'completed' and state = 'completed' and id > after_id
         order by id limit batch_size)
        union all
        (select id, finished_at from queued.outcome
         where final_state <> 'completed' and state <> 'completed' and state = final_state
             and id > after_id order by state, id limit batch_size)
    ) seen;
    if (select created_at from queued.job where id = first_id) >= now() - kept then
        last_id := null;
    end if;
    if expired is not null then
        perform queued.purge(expired, keeps_chains => true);
    end if;
    return last_id;
end $$;
