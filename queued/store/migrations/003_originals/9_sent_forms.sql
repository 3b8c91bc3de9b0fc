-- The dashboard's forms that have been sent, so that each acts once. The table may exist already
-- where a backup of an earlier schema was restored over this one.
create table if not exists queued.sent_form (
    digest bytea primary key,
    request uuid not null,  -- the one that acts
    answer_by timestamptz not null,  -- how long a repeat waits for `location`
    location text,  -- where that request's answer led
    expires_at timestamptz not null
);
create index if not exists sent_form_expiry on queued.sent_form (expires_at);
