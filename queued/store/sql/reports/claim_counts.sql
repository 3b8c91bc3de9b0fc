-- How many jobs of each claim are running, and how many are prefetched. A daemon does not report
-- each start, so the first jobs that it claimed count as running, as many as their queue has slots.
create view queued.claim_counts as
select daemon_id, name, started_at, running, jobs - running as prefetched
from (
    select c.daemon_id, c.name, c.started_at, part.jobs, case
        -- A reload has removed the handler.
        when slots is null then part.jobs * part.has_started::integer
        else greatest(0, least(part.jobs, slots + part.jobs - sum(part.jobs) over (
            partition by c.daemon_id, queue order by part.has_started desc, c.token, c.ids[1])))
    end as running
    from queued.claimed c
    left join queued.daemon d on d.id = c.daemon_id,
    lateral (select d.handlers ->> c.name, (d.queues ->> (d.handlers ->> c.name))::integer)
        served(queue, slots),
    lateral (select count(*) from (select unnest(started) intersect select unnest(ids)) still_held
        ) known(started),
    lateral (values (true, known.started), (false, cardinality(ids) - known.started))
        part(has_started, jobs)
    where part.jobs > 0
) counted;
