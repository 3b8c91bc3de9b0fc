-- Retries or cancels the next jobs of a bulk action, and records that in the same transaction. So
-- each job is handled once, however many requests confirm the action. Returns how many jobs it
-- changed, or NULL if there was nothing left to do.
create function queued.advance_bulk_action(action_key text, by text, batch_size integer)
returns integer language plpgsql set jit = off as $$
declare
    kind text;
    batch bigint[];
    done integer;
    reasons text[] := '{}';
begin
    select verb, ids[handled + 1 : handled + batch_size] into kind, batch from queued.bulk_action
    where key = action_key and handled < total and expires_at > now() for update;
    if not found then
        return null;
    elsif kind = 'cancel' then
        done := cardinality(queued.cancel_many(batch, "by"));
    else
        select count(new_job), coalesce(array_agg(problem) filter (where problem is not null), '{}')
        into done, reasons
        from unnest(array(
            select id from queued.outcome where id = any(batch) and retried_as is null order by id
        )) id, queued.retry(id, null, null);
    end if;
    update queued.bulk_action set handled = handled + cardinality(batch), changed = changed + done,
        refused = refused + cardinality(reasons), problems = (problems || reasons)[:5],
        confirmed_by = coalesce(confirmed_by, "by"), expires_at = now() + interval '7 days'
    where key = action_key;
    return done;
end $$;
