-- Keys are stored behind the owner that they are confined to, if any: see queued.submit.
create function queued.bare_key(stored text) returns text language sql immutable
    return substr(stored, strpos(stored, chr(31)) + 1);
