-- Raises unless the schema is the one that the caller saw earlier: a restore creates its tables
-- again, with new oids. Reading the table locks it, so it is not dropped before the caller commits.
create function queued.require_identity(expected oid) returns boolean language plpgsql stable as $$
begin
    if (select tableoid from queued.migration limit 1) = expected then
        return true;
    end if;
    raise undefined_table using message = 'the queue''s schema was replaced, as by a restore';
end $$;
