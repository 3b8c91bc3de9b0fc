-- The backlog as `queued serve` saw it, for its chart. Nothing else records a past backlog.
create table queued.backlog_sample (
    minute timestamptz primary key,
    due jsonb not null  -- name: jobs
);
