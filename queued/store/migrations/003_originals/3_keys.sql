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

-- A key's newest run is needed where a retry or a deferred enqueue could bring an older payload.
-- The key is spelled as in key_of.
set local enable_seqscan = off;
with contested as (
    select distinct name, owner, debounce_key from queued.job where id = any(array(
        select id from queued.outcome where state <> 'completed'
        except
        select job_id from queued.job_identity
        where job_id not in (select job_id from queued.latest_job)
        union
        select job_id from queued.deferred_enqueue))
)
insert into queued.job_key
select id, false, true, name, chr(31) || case when starts_with(debounce_key, chr(31))
    then chr(31) || coalesce(owner, '') else '' end || debounce_key
from queued.job where id = any(array(
    select job_id from queued.serial_line where starts_with(key, repeat(chr(31), 2))
    union all
    select (
        select id from (
            select * from queued.job j where j.debounce_key is not null
                and substr(j.debounce_key, strpos(j.debounce_key, chr(31)) + 1)
                    = substr(c.debounce_key, strpos(c.debounce_key, chr(31)) + 1)
            offset 0) run
        where (name, owner, debounce_key) is not distinct from (c.name, c.owner, c.debounce_key)
            and (select state <> 'cancelled' from queued.outcome where id = run.id)
        order by debounce_version desc, id desc limit 1)
    from contested c where c.debounce_key is not null));
reset enable_seqscan;

drop table queued.unique_lock;
delete from queued.serial_line where starts_with(key, repeat(chr(31), 2));
