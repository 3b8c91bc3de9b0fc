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
with recursive link as materialized (
    select id, next_id, (select retry_of is distinct from o.id from queued.job where id = next_id)
        is true as is_merged
    from (
        select id, retried_as as next_id from queued.outcome
        where state <> 'completed' and retried_as is not null
        union all
        select id, replaced_by from queued.job_state s
        where replaced_by is not null
            and (select retried_as is null from queued.outcome where id = s.id)
    ) o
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

alter table queued.job_state drop replaced_by,
    add omitted_waits integer not null default 0;  -- how many its history has left out
alter table queued.bulk_action add merged integer not null default 0;  -- of those that it changed
