-- Values that expire, for the results and counters of other frameworks. One key may have many
-- members. The table may exist already where a backup of an earlier schema was restored over this.
create table if not exists queued.stored_value (
    key text collate "C",
    member text collate "C",
    value bytea,
    number bigint not null,  -- a count, or a rank that keeps lesser values from replacing this one
    expires_at timestamptz,
    primary key (key, member)
);
create index if not exists stored_value_expiry on queued.stored_value (expires_at)
    where expires_at is not null;
