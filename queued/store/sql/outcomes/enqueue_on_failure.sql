-- Enqueues the job that reports a final failure, unless the failed job was itself such a job.
-- It has no owner, because the owner of the failed job must not be able to cancel it.
create function queued.enqueue_on_failure(failed_id bigint, handler text, message text)
returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    new queued.job;
    payload text;
begin
    select meta, tenant, json_build_object('job_id', id, 'name', name, 'message', message)
    into new.meta, new.tenant, payload
    from queued.job where id = failed_id and failure_of is null;
    if found then
        new.name := handler;
        new.failure_of := failed_id;
        new.priority := 0;
        new.run_at := statement_timestamp();
        perform queued.insert_jobs(new, array[payload]);
    end if;
end $$;
