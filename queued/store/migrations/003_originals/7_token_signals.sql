-- The names of the signals that an application's token may send. The column may exist already where
-- a backup of an earlier schema was restored over this one.
alter table queued.token add if not exists signals text[] not null default '{}';
