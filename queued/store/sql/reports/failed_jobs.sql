-- The columns of `jobs` that failures are selected and grouped by. Unlike `jobs`, it reads the
-- tables `job` and `attempt` only for the columns that a query uses.
create view queued.failed_jobs as
select o.id, o.name, o.state, j.owner, j.tenant, j.group_key, o.message, o.finished_at,
    o.retried_as,
    (select error from queued.attempt where job_id = o.id and error is not null
     order by claim desc limit 1) as last_error,
    (select signature from queued.attempt where job_id = o.id and signature is not null
     order by claim desc limit 1) as signature
from queued.outcome o
left join queued.job j on j.id = o.id
where o.state = 'failed';
