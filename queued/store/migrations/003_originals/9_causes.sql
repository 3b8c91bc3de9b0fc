-- A trigger now sets the signature, so that its rule can change without a rewrite of the table.
-- Stored attempts keep theirs, and have no `wording`. The columns may exist already where a backup of
-- an earlier schema was restored over this one.
alter table queued.attempt alter signature drop expression if exists,
    add if not exists wording text collate "C";

alter table queued.bulk_action
    add if not exists errors json not null default '[]',  -- the commonest among its jobs
    add if not exists owners json not null default '[]',  -- of a group's jobs
    add if not exists results bigint[] not null default '{}',  -- the retries, or the cancelled jobs
    add if not exists stopping bigint[] not null default '{}';  -- running jobs that it asked to stop
alter table queued.bulk_action alter results set storage external;
