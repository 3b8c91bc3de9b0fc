-- A short-lived key to one job's event stream. It is void once its token is revoked.
create table queued.stream_key (
    digest bytea primary key,
    token_id bigint not null,
    job_id bigint not null,
    expires_at timestamptz not null
);
create index stream_key_expiry on queued.stream_key (expires_at);
