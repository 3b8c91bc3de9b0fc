-- Tells a daemon what its next pass has to do, and when, so that an idle pass is two statements.
-- With `sleep_s` it also asks producers for wake-ups for that long; `was_heard` says whether they
-- were being sent already. A busy daemon that is alone switches them off.
create function queued.outlook(
    asker bigint, sleep_s float8, rated text[],
    out due_in_s float8, out unblocks boolean, out stale_in_s float8, out others integer,
    out oldest_permits_s float8[], out was_heard boolean, out now_s float8
) language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    until_ms bigint := coalesce(pg_sequence_last_value('queued.notify_until'), 0);
begin
    now_s := date_part('epoch', clock_timestamp());
    due_in_s := date_part('epoch', (
        select run_at from queued.live where gate = 'scheduled' order by run_at limit 1)) - now_s;
    unblocks := (select id from queued.ended order by id limit 1) is not null
        or (select id from queued.live where gate = 'unchecked' order by id limit 1) is not null;
    select count(*), min(case when condemned is not null then 0
        else date_part('epoch', heartbeat_at + stale_after) - now_s end)
    into others, stale_in_s from queued.daemon where id <> asker;
    oldest_permits_s := array(
        select now_s - date_part('epoch', (
            select min(started_by) from queued.permit where name = handler))
        from unnest(rated) handler);
    was_heard := until_ms > now_s * 1000;
    if (now_s + sleep_s) * 1000 > until_ms then
        perform setval('queued.notify_until', ((now_s + sleep_s) * 1000)::bigint);
    elsif sleep_s is null and others = 0 and was_heard then
        perform setval('queued.notify_until', 0);
    end if;
end $$;
