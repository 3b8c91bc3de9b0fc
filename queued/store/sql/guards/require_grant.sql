-- Each SECURITY DEFINER function of the API calls this first, with its own name.
--
-- `pg_restore --no-acl` opens every function to PUBLIC, which shows in an internal one being open.
-- Until `queued migrate` has closed them, only the owner and roles with a grant of their own pass.
create function queued.require_grant(api_function name) returns void language plpgsql stable as $$
begin
    if not has_function_privilege('public', 'queued.store_jobs'::regproc::oid, 'execute') then
        return;
    end if;
    perform from pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
    where proname = api_function
        and pronamespace = (select pronamespace from pg_proc where oid = 'queued.store_jobs'::regproc)
        -- current_user is the owner here.
        and pg_has_role(coalesce(nullif(current_setting('role'), 'none'), session_user),
            nullif(grantee, 0), 'usage');
    if not found then
        raise insufficient_privilege using message = format(
            'permission denied for function %s: the queue''s privileges were lost, as by '
            'pg_restore --no-acl, and `queued migrate` restores them', api_function);
    end if;
end $$;
