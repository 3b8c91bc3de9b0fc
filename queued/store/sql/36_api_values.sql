-- The API for values that expire. A NULL `keep_s` keeps a value until it is deleted.

-- Stores a value, unless a live one has a rank of `replaces_below` or more. Returns whether there
-- was none before.
create function queued.put_value(
    value_key text, value_member text, new_value bytea, rank bigint, replaces_below bigint,
    keep_s float8
) returns boolean language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off as $$
declare
    is_new boolean;
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('put_value');
    insert into queued.stored_value as v
    values (value_key, value_member, new_value, rank, now() + make_interval(secs => keep_s))
    on conflict (key, member) do update
    set value = excluded.value, number = excluded.number, expires_at = excluded.expires_at
    where v.number < replaces_below or v.expires_at <= now()
    returning xmax = 0 into is_new;
    return is_new is true;
end $$;

-- Adds to a count that does not expire, and returns the sum.
create function queued.add_to_value(value_key text, amount bigint) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off as $$
declare
    total bigint;
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('add_to_value');
    insert into queued.stored_value as v values (value_key, '', null, amount, null)
    on conflict (key, member) do update set number = v.number + excluded.number
    returning number into total;
    return total;
end $$;

-- Every live member of these keys.
create function queued.get_values(keys text[]) returns table (key text, value bytea, number bigint)
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set jit = off set plan_cache_mode = force_generic_plan as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('get_values');
    return query select v.key collate "default", v.value, v.number from queued.stored_value v
    where v.key = any(keys collate "C") and (v.expires_at <= now()) is not true;
end $$;

create function queued.delete_values(keys text[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set jit = off as $$
begin
    lock table queued.migration in access share mode;
    perform queued.require_grant('delete_values');
    delete from queued.stored_value where key = any(keys collate "C");
end $$;
