-- Whether this key of `serial_line` was made by debounce_line.
create function queued.is_debounce_line(key text) returns boolean language sql immutable
    return left(key, 2) = repeat(chr(31), 2);
