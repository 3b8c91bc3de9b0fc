-- The handlers that a daemon cannot load, as name: the reason.
alter table queued.daemon add column broken jsonb not null default '{}';
