-- Gives a pending job the payload, time, expiry and meta of a newer enqueue. The job cannot start
-- until the caller commits. False if it has started, or another transaction holds it.
create function queued.update_waiting(waiting bigint, new queued.job, body text) returns boolean
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    old queued.job;
    due timestamptz;
begin
    perform from queued.pending where id = waiting for no key update skip locked;
    if not found then
        return false;
    end if;
    select * into old from queued.job where id = waiting for no key update skip locked;
    if not found or (select started_at from queued.job_state where id = waiting) is not null then
        return false;
    elsif old.debounce_version > new.debounce_version then
        return true;
    end if;
    new.debounce_until := least(
        old.debounce_until, old.created_at + (new.debounce_until - new.created_at));
    due := least(new.run_at, new.debounce_until);
    update queued.job set payload = body::json, payload_bytes = octet_length(body), run_at = due,
        debounce_until = new.debounce_until, debounce_version = new.debounce_version,
        expires_at = new.expires_at, meta = new.meta
    where id = waiting;
    update queued.pending set
        -- A job that was due and still is keeps its place in line.
        due_at = case when due > statement_timestamp() then due
            else least(due_at, statement_timestamp()) end,
        wait_state = case wait_state when 'blocked' then wait_state else queued.wait_state_at(due) end,
        bytes = octet_length(body), expires_at = new.expires_at,
        has_state = has_state or new.expires_at is not null
    where id = waiting;
    return true;
end $$;
