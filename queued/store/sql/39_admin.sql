-- Grants, and the dashboard's bulk actions.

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
        'queued.cancel_many, queued.cancel_members, queued.running_ids, queued.group_counts, '
        'queued.put_schedule, queued.list_schedules, queued.delete_schedule, queued.run_schedule, '
        'queued.step_enqueue_ids, queued.signal, queued.submit_signal, queued.reschedule, '
        'queued.submit_reschedule, queued.put_value, queued.add_to_value, queued.get_values, '
        'queued.delete_values to %I', grantee);
    -- PUBLIC has these, unless a restore or an administrator has taken them away.
    execute format('grant execute on function queued.bare_key, queued.payload_bytes, '
        'queued.check_json, queued.refuse to %I', grantee);
end $$;

-- Retries or cancels the next jobs of a bulk action, and records that in the same transaction. So
-- each job is handled once, however many requests confirm the action. Returns how many jobs it
-- changed, or NULL if there was nothing left to do.
create function queued.advance_bulk_action(action_key text, by text, batch_size integer)
returns integer language plpgsql set jit = off as $$
declare
    kind text;
    batch bigint[];
    is_group boolean;
    done integer;
    affected bigint[];
    running bigint[] := '{}';
    merges integer := 0;
    reasons text[] := '{}';
begin
    select verb, ids[handled + 1 : handled + batch_size], filters ->> 'group' is not null
    into kind, batch, is_group from queued.bulk_action
    where key = action_key and handled < total and expires_at > now() for update;
    if not found then
        return null;
    elsif kind = 'cancel' then
        affected := array(select unnest(batch) intersect select unnest(case when is_group
            then queued.cancel_members(batch, "by", false) else queued.cancel_many(batch, "by") end));
        done := cardinality(affected);
        running := array(select job from unnest(affected) job
            where (select true from queued.outcome where id = job) is null);
        affected := array(select unnest(affected) except select unnest(running));
    else
        select count(new_job), count(*) filter (where is_merged),
            coalesce(array_agg(problem) filter (where problem is not null), '{}'),
            array_remove(array_agg(new_job), null)
        into done, merges, reasons, affected
        from unnest(array(
            select id from queued.outcome where id = any(batch) and retried_as is null order by id
        )) id, queued.retry(id, null, null);
    end if;
    update queued.bulk_action set handled = handled + cardinality(batch), changed = changed + done,
        merged = merged + merges, refused = refused + cardinality(reasons),
        problems = (problems || reasons)[:5],
        results = results || affected, stopping = stopping || running,
        confirmed_by = coalesce(confirmed_by, "by"), expires_at = now() + interval '7 days'
    where key = action_key;
    return done;
end $$;
