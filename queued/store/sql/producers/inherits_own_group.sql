-- True if `parent` is in an owner's own group of this key, and otherwise NULL. The jobs that it
-- enqueues then stay out of the unconfined clients' group of the same key.
create function queued.inherits_own_group(parent bigint, key text) returns boolean
language plpgsql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    return (select case when group_key = key then has_own_group end
            from queued.job where id = parent);
end $$;
