-- These two tables exist already where a backup of schema 1 was restored over a later schema.

-- Every object that `queued migrate` created. The schema may hold the user's own objects too.
create table if not exists queued.schema_manifest (
    kind text collate "C" not null,
    name text collate "C" not null,
    repair text,  -- the statement that creates an index or a constraint again
    primary key (kind, name)
);

-- One row: the digest of the function, view and trigger definitions that are installed.
create table if not exists queued.schema_digest (digest text primary key);

-- Such a restore has replaced the queue, but could not drop the tables that its backup lacks.
do $$
begin
    if exists (select from queued.schema_manifest where kind = 'table' and name = 'outcome') then
        drop table if exists queued.job, queued.pending, queued.claimed, queued.outcome,
            queued.job_state, queued.unique_lock, queued.serial_line, queued.dependency,
            queued.recheck, queued.deferred_wake, queued.job_stats, queued.job_output,
            queued.step, queued.step_enqueue, queued.tenant_permit, queued.deferred_enqueue,
            queued.dependant_retry, queued.stream_key, queued.bulk_action;
        drop type if exists queued.wait_state;
        -- Later views kept these from being dropped, so the backup's rows were added to them.
        alter table queued.daemon drop if exists broken, drop if exists schema_version,
            drop if exists calls, drop if exists defined_at, drop if exists tenant_limits,
            drop if exists stopping, drop constraint if exists daemon_pkey;
        delete from queued.daemon a using queued.daemon b where a.id = b.id and a.ctid < b.ctid;
        alter table queued.daemon add primary key (id);
        alter table queued.attempt drop if exists signature, drop constraint if exists attempt_pkey;
        delete from queued.attempt a using queued.attempt b
        where (a.job_id, a.claim) = (b.job_id, b.claim) and a.ctid < b.ctid;
        alter table queued.attempt add primary key (job_id, claim);
        alter table queued.throttle drop constraint if exists throttle_pkey;
        delete from queued.throttle;
        insert into queued.throttle select name, count(*) from queued.permit group by name;
        alter table queued.throttle add primary key (name);
    end if;
end $$;
