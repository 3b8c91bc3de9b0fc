-- Cancels pending jobs and asks running ones to stop. Returns the jobs that it acted on.
create function queued.cancel_many(ids bigint[], by text default null, force boolean default false)
returns bigint[] language plpgsql security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    asked bigint[];
    pending bigint[];
begin
    perform queued.check_text('by', "by", 200);
    with marked as (
        update queued.live set
            state = case state when 'pending' then state else 'cancel_requested' end,
            cancel_requested_at = coalesce(cancel_requested_at, statement_timestamp()),
            cancel_requested_by = coalesce(cancel_requested_by, "by", session_user),
            forced = forced or coalesce(force, false)
        where id = any(array(select id from queued.live where id = any(ids) order by id for update))
        returning id, state
    )
    select coalesce(array_agg(id), '{}'), array_agg(id order by id) filter (where state = 'pending')
    into asked, pending from marked;
    if pending is not null then
        perform queued.archive(pending, null, null, null,
            array_fill('cancelled'::queued.state, array[cardinality(pending)]),
            array_fill('The job was cancelled.'::text, array[cardinality(pending)]));
        -- The caller's snapshot may be older than the blockers of jobs that wait for these.
        if current_setting('transaction_isolation') <> 'read committed' then
            insert into queued.ended (id, completed) select unnest(pending), false
            on conflict do nothing;
        end if;
        perform queued.wake('');
    end if;
    return asked;
end $$;
