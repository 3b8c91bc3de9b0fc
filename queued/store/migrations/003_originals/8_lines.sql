-- The queue that an enqueue has named, in place of the handler's. `pending.name` is now the name of
-- the job's line, as queued.line_of spells it.
alter table queued.job add queue text collate "C";
update queued.pending set name = repeat(chr(31), 2) || name where starts_with(name, chr(31));

-- The rate limits, in total and per tenant, that the starts of a claim's undated jobs count against.
alter table queued.claimed add queue text collate "C", add rated text[], add tenant_rated text[];
update queued.claimed set rated = case when has_rate then array[name] end,
    tenant_rated = case when has_tenant_rate then array[name] end;
alter table queued.claimed drop has_rate, drop has_tenant_rate;
