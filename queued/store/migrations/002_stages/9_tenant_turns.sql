-- Tells a claim whether a handler has any tenant's job. Jobs without a tenant are not in it.
create index pending_with_tenant on queued.pending (name, due_at)
    where wait_state = 'ready' and tenant <> '';

-- Which rate limits the starts of a claim's undated jobs count against.
alter table queued.claimed
    add has_rate boolean not null default true,
    add has_tenant_rate boolean not null default false;

-- As `permit`, for rate_limit_per_tenant. Jobs without a tenant have the tenant ''.
create table queued.tenant_permit (
    started_by timestamptz not null,
    starts integer not null,
    name text collate "C" not null,
    tenant text collate "C" not null
) with (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 1000);
-- The condition is always true. It keeps lookups by tenant off this index, as with job_name.
create index tenant_permit_age on queued.tenant_permit (name, started_by) where starts > 0;
create index tenant_permit_tenant on queued.tenant_permit (tenant, name, started_by);
alter table queued.tenant_permit replica identity full;

-- Each served handler's limits per tenant, by which `queued show` explains a wait.
alter table queued.daemon add column tenant_limits jsonb not null default '{}';
