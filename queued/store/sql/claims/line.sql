-- One handler's line of ready jobs, as a claim sees it. The daemon gives the settings.
create type queued.line as (
    name text collate "C", may_prefetch boolean, max_attempts integer, at_most_once boolean,
    max_running integer, rate integer, rate_window_s float8,
    tenant_max_running integer, tenant_rate integer, tenant_rate_window_s float8,
    rank integer, due_at timestamptz, id bigint,  -- the place at which reading starts
    reach integer,  -- how many jobs to read
    on_failure text
);
