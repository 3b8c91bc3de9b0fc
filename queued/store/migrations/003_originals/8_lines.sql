-- The queue that an enqueue has named, in place of the handler's. `pending.name` is now the name of
-- the job's line, as queued.line_of spells it.
alter table queued.job add queue text collate "C";
update queued.pending set name = repeat(chr(31), 2) || name where starts_with(name, chr(31));

-- The rate limits, in total and per tenant, that the starts of a claim's undated jobs count against.
alter table queued.claimed add queue text collate "C", add rated text[], add tenant_rated text[];
update queued.claimed set rated = case when has_rate then array[name] end,
    tenant_rated = case when has_tenant_rate then array[name] end;
alter table queued.claimed drop has_rate, drop has_tenant_rate;

-- Shared limits. In `throttle` and the permits, such a limit's name follows a unit separator.
alter table queued.claimed add shared_limit text collate "C";
create index claimed_shared_limit on queued.claimed (shared_limit) where shared_limit is not null;
alter table queued.daemon drop if exists tenant_limits,
    add if not exists limits jsonb not null default '[]';  -- for reports

-- The lines that a limit has turned down, which come first when it has room again. The table may
-- exist already where a backup of an earlier schema was restored over this one.
create table if not exists queued.limit_turn (
    waits_since timestamptz not null,
    offered_at timestamptz,  -- since when room has been kept for it
    name text collate "C",
    tenant text collate "C",
    line text collate "C",
    primary key (name, tenant, line)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
