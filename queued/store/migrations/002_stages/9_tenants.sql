create index job_tenant on queued.job (tenant, id) where tenant is not null;

-- A pause used to hold for both the handler and the queue of its name.
alter table queued.pause drop constraint pause_pkey,
    add kind text collate "C" not null default 'handler'
        check (kind in ('handler', 'queue', 'tenant')),
    add primary key (kind, name);
insert into queued.pause (kind, name, paused_at) select 'queue', name, paused_at from queued.pause;
alter table queued.pause alter kind drop default;

-- True if the job's keys are its owner's own, and otherwise NULL.
alter table queued.job add has_own_keys boolean;

-- NULL means no limit, so existing tokens keep their rights.
alter table queued.token add max_priority integer, add max_pending integer;
-- For max_pending. It cannot count by tenant, because other owners may share that.
create index pending_owner on queued.pending (owner) where owner <> '';
