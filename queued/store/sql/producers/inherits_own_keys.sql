-- Whether a job that `parent` enqueues for `wanted_owner` has its keys in that owner's key space.
-- It does if the parent has the same owner and that key space. A job from schema 1 shows its key
-- space only in its keys.
create function queued.inherits_own_keys(parent bigint, wanted_owner text) returns boolean
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    return (select owner = wanted_owner
            and (has_own_keys or not starts_with(coalesce(unique_key, serial_key), chr(31)))
        from queued.job where id = parent) is true;
end $$;
