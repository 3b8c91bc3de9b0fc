-- Whether `new` is meant to follow the running job `holder`, which has its unique key. It is if that
-- job enqueues it, or if it asks to run after that job has ended. A command's own connections name
-- their job through PGAPPNAME.
create function queued.is_successor(new queued.job, holder bigint, caller bigint) returns boolean
language plpgsql stable as $$
begin
    return (holder = caller or current_setting('application_name') = 'queued job ' || holder::text
        or new.run_if is not null and holder = any(new.after)) is true;
end $$;
