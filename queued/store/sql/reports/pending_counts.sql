-- Each handler's pending jobs, by what they wait for. A job whose time has come is due, whether or
-- not a daemon has marked it ready.
create view queued.pending_counts as
select name,
    coalesce(sum(jobs) filter (where is_due), 0) as due,
    coalesce(sum(jobs) filter (where wait_state = 'scheduled' and not is_due), 0) as scheduled,
    coalesce(sum(jobs) filter (where wait_state = 'blocked'), 0) as blocked,
    min(since) filter (where is_due) as oldest_due_at
from (
    -- This does as little as it can for each of what may be millions of rows.
    select name, wait_state,
        wait_state = 'ready' or wait_state = 'scheduled' and due_at <= now() as is_due,
        count(*) as jobs, min(due_at) as since
    from queued.pending group by 1, 2, 3
) grouped
group by name;
