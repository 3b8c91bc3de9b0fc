-- The time at which a new job expires, from either of the two ways to give it.
create function queued.checked_expiry(expires interval, expires_at timestamptz) returns timestamptz
language plpgsql as $$
begin
    if expires is not null and expires_at is not null then
        perform queued.refuse('expires', 'Give expires or expires_at, not both.');
    elsif expires_at not between '1970-01-01 00:00Z' and '9000-01-01 00:00Z' then
        perform queued.refuse('expires_at', 'expires_at must be between the years 1970 and 9000.');
    end if;
    perform queued.check_duration('expires', expires);
    return coalesce(expires_at, statement_timestamp() + expires);
end $$;
