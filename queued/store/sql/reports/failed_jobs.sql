-- The columns of `jobs` that failures are selected and grouped by. Unlike `jobs`, it reads the
-- table `job` only for the owner, and finds each error once.
create view queued.failed_jobs as
select o.id, o.name, o.state, j.owner, o.message, o.finished_at, o.retried_as,
    latest.error as last_error
from queued.outcome o
left join queued.job j on j.id = o.id
left join lateral (
    select error from queued.attempt where job_id = o.id and error is not null
    order by claim desc limit 1
) latest on true
where o.state = 'failed';
