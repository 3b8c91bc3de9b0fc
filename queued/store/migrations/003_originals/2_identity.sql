-- These exist already where a backup of an earlier schema was restored over this one.
drop table if exists queued.job_identity, queued.latest_job, queued.job_key;

-- The jobs that have been retried or replaced, and those that took over from them. Jobs with one
-- original are one job to dependants, groups and retention. No other job has a row.
create table queued.job_identity (
    job_id bigint primary key,
    original_id bigint not null,
    is_merged boolean not null  -- What took over from it is another job, and not its own retry.
);
-- The condition keeps lookups by job_id off this index, as with job_name.
create index job_identity_original on queued.job_identity (original_id)
    where original_id is not null;

create table queued.latest_job (original_id bigint primary key, job_id bigint not null);

-- Only the jobs that did not complete are read, and none is rewritten.
set local enable_seqscan = off;
set local jit = off;
with recursive link as materialized (
    select id, next_id, (select retry_of is distinct from o.id from queued.job where id = next_id)
        is true as is_merged
    from (
        select id, coalesce(retried_as, (select replaced_by from queued.job_state where id = u.id))
        from queued.outcome u where state <> 'completed' offset 0
    ) o(id, next_id) where next_id is not null
), member(id, is_merged, latest_id) as (
    select next_id, false, next_id from (select next_id from link except select id from link) last
    union all
    select link.id, link.is_merged, latest_id from member join link on link.next_id = member.id
), identity as materialized (
    select *, min(id) over (partition by latest_id) as original_id from member
), members as (
    insert into queued.job_identity select id, original_id, is_merged from identity
)
insert into queued.latest_job select original_id, id from identity where id = latest_id;
reset enable_seqscan;

alter table queued.job_state drop replaced_by,
    add omitted_waits integer not null default 0;  -- how many its history has left out
alter table queued.bulk_action add merged integer not null default 0;  -- of those that it changed
