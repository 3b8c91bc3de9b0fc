-- The daemon was told to stop. It starts no more jobs, and waits for those that are running.
alter table queued.daemon add column stopping boolean not null default false;
