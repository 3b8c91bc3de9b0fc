-- One tenant's ready jobs of one handler and one priority.
create type queued.tenant_line as (
    name text collate "C", tenant text collate "C",
    has_wrapped boolean,  -- The sweep came to it after starting again from the first tenant.
    due_at timestamptz, id bigint,  -- its first job that no other transaction has locked
    may_prefetch boolean,
    allowance integer  -- how many of its jobs the limits let start
);
