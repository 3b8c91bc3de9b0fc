-- Stores a schedule's settings in its row, which the caller has locked. With `starts_now`, or with
-- new times, it will not fire for the past.
create function queued.write_schedule(
    schedule_owner text, schedule_name text, settings json, body text, starts_now boolean,
    out last timestamptz, out upcoming timestamptz
) language plpgsql as $$
declare
    new queued.schedule := json_populate_record(null::queued.schedule, settings);
begin
    update queued.schedule s set handler = new.handler, cron = new.cron, every_s = new.every_s,
        timezone = new.timezone, payload = body::json, payload_bytes = queued.payload_bytes(body),
        priority = new.priority, overlap = new.overlap, tenant = new.tenant,
        definition = new.definition, defined_at = coalesce(new.defined_at, statement_timestamp()),
        is_removed = false, problem = null,
        (last_slot, next_slot) = (
            select case when is_reset then greatest(s.last_slot, statement_timestamp())
                    else s.last_slot end,
                case when is_reset then new.next_slot else least(s.next_slot, new.next_slot) end
            from (select starts_now or (s.cron, s.every_s, s.timezone)
                is distinct from (new.cron, new.every_s, new.timezone)) times(is_reset))
    where owner = schedule_owner and name = schedule_name returning last_slot, next_slot into last, upcoming;
end $$;
