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
