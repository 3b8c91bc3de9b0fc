create view queued.unretried_failures as
select name, count(*) as jobs from queued.outcome
where state = 'failed' and retried_as is null group by name;
