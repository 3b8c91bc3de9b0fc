-- A row now holds the whole schedule, whether a config defines it or a client has made it.
alter table queued.schedule
    alter definition drop not null,  -- NULL for a schedule that was made at run time
    add owner text collate "C" not null default '',  -- Each owner has names of its own.
    add handler text,  -- NULL until a daemon of this version has defined it
    add cron text,
    add every_s float8 check (every_s between 1 and 4e9),
    add timezone text not null default 'UTC',
    add payload json not null default '{}',
    add payload_bytes integer not null default 2,
    add priority integer not null default 0,
    add overlap boolean not null default false,
    add tenant text,
    add is_removed boolean not null default false,  -- Daemons have run, and no config had it.
    add next_slot timestamptz,
    add last_job_at timestamptz,
    add skipped bigint not null default 0,
    add last_skipped_at timestamptz,
    add problem text,  -- why it could not be fired
    drop constraint schedule_pkey,
    add constraint schedule_pkey primary key (owner, name);
create index schedule_due on queued.schedule (next_slot) where definition is null;
create index schedule_in_config on queued.schedule (owner, name) where definition is not null;

-- A definition starts with a cron line or an interval, and a zone. Only intervals have colons.
update queued.schedule s set
    (cron, every_s, timezone) = (
        select case when strpos(part[1], ':') = 0 then part[1] end,
            case when strpos(part[1], ':') > 0
                then date_part('epoch', replace(part[1], ',', '')::interval) end,
            coalesce(part[2], 'UTC')
        from regexp_match(split_part(definition, '|', 1), '^(.*) (.*)$') part),
    last_job_at = (select run_at from queued.job where id = s.last_job_id);
