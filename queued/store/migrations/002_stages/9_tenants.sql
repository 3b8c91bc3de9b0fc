create index job_tenant on queued.job (tenant, id) where tenant is not null;

-- A pause used to hold for both the handler and the queue of its name.
alter table queued.pause drop constraint pause_pkey,
    add kind text collate "C" not null default 'handler'
        check (kind in ('handler', 'queue', 'tenant')),
    add primary key (kind, name);
insert into queued.pause (kind, name, paused_at) select 'queue', name, paused_at from queued.pause;
alter table queued.pause alter kind drop default;
