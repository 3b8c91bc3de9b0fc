-- How many jobs a limited handler may start now. Holds the handler's turn until the commit. If the
-- turn does not come, the pass fails, and the next one calls queued.evict.
create function queued.allowance(want queued.want) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set lock_timeout = '2s' as $$
declare
    used integer;
    expired integer;
    running integer;
begin
    if not exists (select from queued.live where gate = 'ready' and name = want.name
                   order by -priority, id) then
        return 0;  -- an idle handler writes nothing
    end if;
    insert into queued.throttle values (want.name) on conflict do nothing;
    select permits into used from queued.throttle where name = want.name for update;
    if want.rate is not null then
        delete from queued.permit where name = want.name
            and started_by < statement_timestamp() - make_interval(secs => want.rate_window_s);
        get diagnostics expired = row_count;
        if expired > 0 then
            update queued.throttle set permits = permits - expired where name = want.name
            returning permits into used;
        end if;
    end if;
    if want.max_running is not null then
        select count(*) into running from queued.live
        where daemon_id is not null and name = want.name;
    end if;
    return greatest(0, least(want.most, want.rate - used, want.max_running - running));
end $$;
