-- Stores news of claimed jobs (for how long they have run, if at all, and their progress), and
-- returns those of `running` that should stop.
create function queued.watch(running bigint[], news json) returns table (job bigint, kill boolean)
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    item record;
begin
    for item in
        select * from json_to_recordset(news)
            as n(id bigint, claim bigint, started boolean, running_s float8, phase text, percent float8)
    loop
        update queued.live
        set ahead = not item.started, phase = item.phase, percent = item.percent
        where id = (select id from queued.live where id = item.id and claim = item.claim
                    and (ahead = item.started
                         or item.phase is not null or item.percent is not null)
                    for no key update skip locked);
        continue when item.running_s is null;
        update queued.permit set started_by = clock_timestamp() - make_interval(secs => item.running_s)
        where ctid = (select ctid from queued.permit where job_id = item.id and claim = item.claim
                      for update skip locked) and started_by::text = 'infinity';
    end loop;
    return query
    select id, forced from queued.live where id = any(running) and state = 'cancel_requested';
end $$;
