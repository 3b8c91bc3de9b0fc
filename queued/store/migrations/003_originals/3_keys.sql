-- The jobs that have a unique or a debounce key, until `unblock` has seen them finish. A debounce
-- key also keeps the row of its newest run.
create table queued.job_key (
    job_id bigint primary key,
    is_holder boolean not null,
    is_debounce boolean not null,
    name text collate "C" not null,
    key text collate "C" not null
) with (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 1000);
create unique index job_key_holder on queued.job_key (name, key) where is_holder;
-- The condition keeps lookups by job_id off this index, as with job_name.
create index job_key_jobs on queued.job_key (name, key, job_id) where key is not null;

insert into queued.job_key
select job_id, given_up = 0, false, name, key from queued.unique_lock l
where (select unique_key from queued.job where id = l.job_id) is not null;

-- Of finished runs, those are needed that a retry of a failed one must not overtake. The key is
-- spelled as in key_of.
with failing as (
    select distinct j.debounce_key from queued.outcome o join queued.job j using (id)
    where o.state <> 'completed' and o.state = 'failed' and o.retried_as is null
        and j.debounce_key is not null
), newest_run as (
    select distinct on (j.name, j.owner, j.debounce_key) j.id
    from failing f join queued.job j on j.debounce_key is not null and j.debounce_key = f.debounce_key
        and substr(j.debounce_key, strpos(j.debounce_key, chr(31)) + 1)
            = substr(f.debounce_key, strpos(f.debounce_key, chr(31)) + 1)
    where (select state <> 'cancelled' from queued.outcome where id = j.id)
    order by j.name, j.owner, j.debounce_key, j.debounce_version desc, j.id desc
)
insert into queued.job_key
select id, false, true, name, chr(31) || case when starts_with(debounce_key, chr(31))
    then chr(31) || coalesce(owner, '') else '' end || debounce_key
from queued.job where id in (
    select job_id from queued.serial_line where starts_with(key, repeat(chr(31), 2))
    union all
    select id from newest_run);

drop table queued.unique_lock;
delete from queued.serial_line where starts_with(key, repeat(chr(31), 2));
