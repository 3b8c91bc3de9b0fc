-- What each pending job waits for. A finished job stays in `dependency` and `serial_line` until
-- `unblock` has seen it, and is left out here.
create view queued.pending_waits as
select p.id, p.name, p.due_at, queued.bare_key(j.serial_key) as serial_key,
    split_part(j.schedule_key, chr(30), 1) as schedule,
    awaited.parents, awaited.predecessors,
    (select l.job_id from (
        (select job_id from queued.serial_line where key = own.key and has_turn)
        union all
        (select ids[1] from queued.claimed where serial_turn = own.key)
        union all
        (select job_id from queued.serial_line l
         where key = own.key and job_id < p.id
             and (select true from queued.outcome where id = l.job_id) is null
         order by key, job_id limit 1)) l
     where not own.has_turn and (select true from queued.outcome where id = l.job_id) is null
     limit 1) as first_in_line,
    exists (select from queued.throttle where name = p.name) as is_limited,
    queued.bare_key(j.debounce_key) as debounce_key, j.debounce_until, p.expires_at
from queued.pending p
join queued.job j on j.id = p.id
left join queued.serial_line own on own.job_id = p.id,
lateral (
    select array_agg(parent_id order by parent_id) filter (where is_parent),
        array_agg(parent_id order by parent_id) filter (where not is_parent)
    from queued.dependency,
        lateral (select must_complete or j.run_if is not null as is_parent) kind
    where child_id = p.id and (select true from queued.outcome where id = parent_id) is null
) awaited(parents, predecessors);
