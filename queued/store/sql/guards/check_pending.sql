-- A job that is finished, or that a daemon holds, must not be pending as well.
create function queued.check_pending() returns trigger language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set enable_nestloop = on as $$
declare
    callers text;
    wrong record;
begin
    -- New jobs need no check. Finding that out from a table would make serializable producers abort
    -- each other, since they would read where they all insert.
    get diagnostics callers = pg_context;
    if strpos(callers, 'insert_jobs(') = 0 then
        for wrong in
            select a.id, o.state from added a,
                lateral (select state from queued.outcome where id = a.id offset 0) o
            union all
            select id, 'running' from (
                select id from added intersect select unnest(ids) from queued.claimed) held
        loop
            if wrong.state = 'running' then
                raise check_violation using message = format('Job %s is held by a daemon. Stop it '
                    'with `queued cancel --force`, then `queued retry` it.', wrong.id);
            end if;
            perform queued.refuse_move(wrong.id, wrong.state || ' to pending');
        end loop;
    end if;
    return null;
end $$;

create trigger has_one_stage after insert on queued.pending referencing new table as added
    for each statement execute function queued.check_pending();
