-- Jobs with one name, owner and debounce key share a line in `serial_line`, so only one runs at a
-- time. No serial key begins with two unit separators.
create function queued.debounce_line(name text, owner text, debounce_key text) returns text
language sql stable
    return case when debounce_key is not null then repeat(chr(31), 2) || encode(sha256(
        convert_to(json_build_array(name, owner, debounce_key)::text, 'UTF8')), 'hex') end;
