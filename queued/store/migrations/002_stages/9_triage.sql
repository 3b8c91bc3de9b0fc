-- Attempts that failed in the same way have the same signature. It is a hash of the error without
-- its ids, numbers, addresses and quoted values and, for an exception, of its type and of the file
-- and function that raised it. The line number is left out, because most edits change it.
-- A status or error code, such as that of "HTTP 404" or "[Errno 28]", is kept.
alter table queued.attempt add signature text collate "C" generated always as (
    case when error is not null or outcome = 'failed' then right(lpad(to_hex(hashtextextended(
        regexp_replace(coalesce(error, message, ''),
            $re$\Y'[^']*'|"[^"]*"|\S+(?:@|://)\S+|-?(?:\w+-)*\w*\d[\w-]*(?:[.,:]\d+)*$re$, '#', 'g')
        || coalesce(substring(coalesce(error, message) from
            $re$(?i)\m(?:(?:http(?:/\d(?:\.\d)?)?|(?:http)?status(?:_?code)?|code|errno|signal|exit)$re$
            || $re$\W{1,3}|(?:error|response|returned)\W{1,3}(?=[45]\d\d))(\d{1,3})$re$
            || $re$(?![\w-]|[.,:]\d)$re$), '')
        || case when strpos(diagnostics, 'Traceback (most recent call last)') > 0 then
            ' ' || split_part(error, ':', 1) || ' ' || regexp_replace(
                split_part(split_part(diagnostics, '  File "', -1), chr(10), 1),
                '^.*/|, line \d+', '', 'g')
            else '' end, 0)), 16, '0'), 10) end
) stored;
create index attempt_signature on queued.attempt (signature, job_id) where signature is not null;

-- For the search by key. The expression is the body of queued.bare_key.
create index job_unique_key on queued.job (substr(unique_key, strpos(unique_key, chr(31)) + 1))
    where unique_key is not null;
create index job_serial_key on queued.job (substr(serial_key, strpos(serial_key, chr(31)) + 1))
    where serial_key is not null;
create index job_debounce_key
    on queued.job (substr(debounce_key, strpos(debounce_key, chr(31)) + 1))
    where debounce_key is not null;

-- The jobs that the dashboard counted for a retry or a cancellation, and how far it has got.
create table queued.bulk_action (
    key text collate "C" primary key,
    expires_at timestamptz not null,
    total integer not null,
    handled integer not null default 0,  -- the first so many of `ids`
    changed integer not null default 0,
    refused integer not null default 0,
    has_more boolean not null,  -- More jobs matched than one action takes.
    verb text not null check (verb in ('retry', 'cancel')),
    confirmed_by text,
    filters json not null,
    problems text[] not null default '{}',  -- the first few reasons for a refusal
    ids bigint[] not null
);
alter table queued.bulk_action alter ids set storage external;
