-- Returns `meta` as it is stored. queued/meta.py has the same limits.
create function queued.checked_meta(meta jsonb) returns jsonb language plpgsql as $$
begin
    if jsonb_typeof(meta) <> 'object' or meta @? 'strict $.* ? (@.type() != "string")' then
        perform queued.refuse('meta', 'meta must be an object of strings, as {"request_id": "r-17"}.');
    elsif exists (select from jsonb_object_keys(meta) key where length(key) not between 1 and 100) then
        perform queued.refuse('meta', 'A key of meta must be a string of 1 to 100 characters.');
    elsif (select count(*) > 32 or sum(octet_length(key || value)) > 4096 from jsonb_each_text(meta)) then
        perform queued.refuse('meta', 'meta takes at most 32 keys, and 4096 bytes of keys and values.');
    end if;
    return nullif(meta, '{}');
end $$;
