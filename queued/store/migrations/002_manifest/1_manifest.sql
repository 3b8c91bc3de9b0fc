-- Every object that `queued migrate` created. The schema may hold the user's own objects too.
create table queued.manifest (
    kind text collate "C" not null,
    name text collate "C" not null,
    repair text,  -- the statement that creates an index or a constraint again
    primary key (kind, name)
);

-- One row: the digest of the function, view and trigger definitions that are installed.
create table queued.definitions (digest text primary key);
