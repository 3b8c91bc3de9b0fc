-- A claim no longer passes from one job to the next, so it holds no turn of a serial line.
update queued.serial_line set has_turn = true
where job_id in (select ids[1] from queued.claimed where serial_turn is not null);
alter table queued.claimed drop serial_turn;
alter table queued.outcome drop is_handed_over;

-- A job's place in its line is its id, or the id of an earlier job that it has taken over from.
drop index queued.serial_line_order;
alter table queued.serial_line add place bigint;
update queued.serial_line set place = job_id;
alter table queued.serial_line alter place set not null;
create index serial_line_order on queued.serial_line (key, place, job_id) where key is not null;

-- What a daemon has to do with each job:
--   awaited    It may have finished, and others may wait for it.
--   pending    It may be free to start, or have to give way to a newer payload.
--   retried    Its dependants have to be found.
--   dependant  A parent of it has been retried.
drop index queued.recheck_order;
delete from queued.recheck where job_id = 0;
alter table queued.recheck add kind text collate "C" not null default 'awaited'
    check (kind in ('awaited', 'pending', 'retried', 'dependant'));
alter table queued.recheck alter kind drop default;
insert into queued.recheck (kind, job_id, more_ids)
select 'pending', job_id, more_ids from queued.recheck
union all
select 'dependant', job_id, '{}' from queued.dependant_retry;
drop table queued.dependant_retry;
-- A job that a parent's failure had released now waits for that parent's retry.
insert into queued.recheck (kind, job_id)
select 'dependant', id from queued.pending p where wait_state <> 'blocked' and exists (
    select from unnest((select after from queued.job where id = p.id and run_if is not null)) parent
    where (select true from queued.job_identity where job_id = parent));

-- A row of `dependency` now only says that the child waits for the parent. The jobs whose rows meant
-- more are asked again: those with a failed parent, and those that followed a unique key's holder.
with asked as (
    delete from queued.dependency where child_id in (
        select child_id from queued.dependency where has_failed
        union
        select job_id from queued.job_key)
    returning child_id
)
insert into queued.recheck (kind, job_id) select distinct 'pending', child_id from asked;
create index recheck_order on queued.recheck (kind, tries, job_id);
alter table queued.dependency drop has_failed;
-- The condition keeps lookups by child_id off this index, as with job_name.
create index dependency_awaited on queued.dependency (parent_id) where parent_id is not null;
