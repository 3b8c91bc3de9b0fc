-- The id of a cause of failure: six digits for the handler, then the attempt's signature.
create function queued.cause_id(handler text, signature text) returns text language sql immutable
    return right(lpad(to_hex(hashtextextended(handler, 0)), 16, '0'), 6)
        || coalesce(signature, '0000000000');
