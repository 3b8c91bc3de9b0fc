-- A row now stands for several starts, each no later than started_by. Jobs that are not known to
-- have started are in claimed.undated, so no delay after a claim can crowd two windows into one.
delete from queued.permit where started_by = 'infinity';
alter table queued.permit
    drop job_id, drop claim, alter started_by drop default, add starts integer not null default 1,
    replica identity full;

alter table queued.tally rename to job_stats;
alter index queued.tally_pkey rename to job_stats_pkey;

-- A trigger refuses the heartbeat of a daemon that was written for another version.
alter table queued.daemon add column schema_version integer not null default 1;
