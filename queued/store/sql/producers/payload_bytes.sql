create function queued.payload_bytes(body text) returns integer language sql
    return case when octet_length(body) <= 16 * 1024 * 1024 then octet_length(body)
        else queued.refuse('payload', 'A payload must be JSON of at most 16 MiB.') end;
