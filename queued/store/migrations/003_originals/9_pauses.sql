-- A pause holds until `ends_at`, and its row may stay for longer. Only a schedule has an owner.
alter table queued.pause drop constraint pause_pkey, drop constraint pause_kind_check,
    add ends_at timestamptz not null default 'infinity',
    add owner text collate "C" not null default '',
    add constraint pause_kind_check
        check (kind in ('handler', 'queue', 'tenant', 'schedule', 'limit')),
    add primary key (kind, name, owner);
