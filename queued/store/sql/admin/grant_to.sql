create function queued.grant_to(grantee text) returns void language plpgsql as $$
declare
    grantee text collate "default" := grant_to.grantee;
    jobs pg_class := (select c from pg_class c where oid = 'queued.jobs'::regclass);
begin
    if not exists (select from pg_roles where rolname = grantee) then
        perform queued.refuse('role', format(
            'There is no database role %I: make it first, with CREATE ROLE %1$I LOGIN', grantee));
    elsif not pg_has_role(jobs.relowner, 'usage') then  -- GRANT itself would only warn
        raise insufficient_privilege using message = 'only the owner of the queue can grant';
    end if;
    execute format('grant usage on schema %s to %I', jobs.relnamespace::regnamespace, grantee);
    execute format('grant select on queued.jobs to %I', grantee);
    execute format('grant execute on function queued.submit, queued.enqueue, queued.cancel, '
        'queued.cancel_many, queued.running_ids, queued.enqueue_v1 to %I', grantee);
    execute format('grant execute on function queued.put_schedule, queued.list_schedules, '
        'queued.delete_schedule, queued.run_schedule to %I', grantee);
    execute format('grant execute on function queued.step_enqueue_ids, queued.group_counts to %I',
        grantee);
    -- PUBLIC has these, unless a restore or an administrator has taken them away.
    execute format('grant execute on function queued.bare_key, queued.payload_bytes, '
        'queued.refuse to %I', grantee);
end $$;
