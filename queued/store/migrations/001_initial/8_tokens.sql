-- Who may use `queued serve`. Secrets are long and random, so a plain SHA-256 keeps them safe.

-- A name may have several tokens, so that one can be replaced without a gap.
create table queued.token (
    id bigint generated always as identity primary key,
    created_at timestamptz not null default now(),
    name text collate "C" not null,
    role text not null check (role in ('application', 'operator', 'metrics')),
    handlers text[],  -- what it may enqueue and retry; NULL for anything
    digest bytea not null unique
);

-- A browser that is signed in to the dashboard.
create table queued.sign_in (
    digest bytea primary key,
    token_id bigint not null references queued.token on delete cascade,
    expires_at timestamptz not null
);
