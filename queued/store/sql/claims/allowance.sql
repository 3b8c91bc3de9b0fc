-- How many jobs a limited handler may start now. It holds the handler's turn until the commit. If
-- the turn does not come, the pass fails, and the next one calls queued.evict.
create function queued.allowance(line queued.line) returns integer language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '2s' as $$
declare
    used integer;
    expired integer;
    running integer;
begin
    select permits into used from queued.throttle where name = line.name for update;
    if not found then
        insert into queued.throttle values (line.name) on conflict do nothing;
        return queued.allowance(line);
    end if;
    if line.rate is not null then
        with gone as (
            delete from queued.permit where name = line.name
                and started_by < statement_timestamp() - make_interval(secs => line.rate_window_s)
            returning starts
        )
        select sum(starts) into expired from gone;
        if expired > 0 then
            update queued.throttle set permits = permits - expired where name = line.name
            returning permits into used;
        end if;
    end if;
    if line.tenant_rate is not null then
        delete from queued.tenant_permit where name = line.name and starts > 0
            and started_by < statement_timestamp() - make_interval(secs => line.tenant_rate_window_s);
    end if;
    if line.max_running is not null then
        select coalesce(sum(cardinality(ids)), 0) into running
        from queued.claimed where name = line.name;
    end if;
    return least(line.reach, line.rate - used, line.max_running - running);
end $$;
