-- Returns the ids of the jobs that a step has enqueued under this key. If there are none yet, it
-- keeps `new_ids` as those. Either way the key is locked until the commit, so a caller asks first
-- with no ids, and enqueues only if the answer is null.
create function queued.step_enqueue_ids(caller bigint, enqueue_key text, new_ids text) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off as $$
declare
    kept text;
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('step_enqueue_ids');
    insert into queued.step_enqueue as e (job_id, key, ids)
    select id, enqueue_key, new_ids from queued.job where id = caller for key share
    on conflict (job_id, key) do update set ids = coalesce(e.ids, excluded.ids)
    returning ids into kept;
    return coalesce(kept, new_ids);
end $$;
