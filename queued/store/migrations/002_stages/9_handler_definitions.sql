-- What each of a daemon's handlers runs, as name: definition, and when that or a schedule last
-- changed. They show when two applications share the schema.
alter table queued.daemon
    add column calls jsonb not null default '{}',
    add column defined_at timestamptz not null default now();
