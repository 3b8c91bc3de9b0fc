-- Begins, reads and ends pauses.

-- The names of one kind that are paused now. It is inlined, so it runs under its caller's settings.
create function queued.paused(of_kind text) returns table (name text) language sql stable as $$
    select name from queued.pause where kind = of_kind and ends_at > statement_timestamp()
$$;

-- Pauses until `until`, unless a pause lasts that long already. Returns whether it changed anything.
create function queued.pause_until(of_kind text, its_name text, its_owner text, until timestamptz)
returns boolean language plpgsql as $$
begin
    insert into queued.pause as p (kind, name, owner, ends_at)
    values (of_kind, its_name, its_owner, until)
    on conflict (kind, name, owner) do update set ends_at = until,
        paused_at = case when p.ends_at > statement_timestamp() then p.paused_at else now() end
    where p.ends_at < until;
    if not found then
        return false;
    end if;
    perform queued.wake('');  -- Daemons have to learn when it ends.
    return true;
end $$;

-- Deletes the pauses that have ended. That of a schedule stays until a later slot has been dealt
-- with, because it tells a daemon that was away not to catch up.
create function queued.delete_ended_pauses() returns void language plpgsql as $$
begin
    delete from queued.pause where ctid = any(array(
        select ctid from queued.pause p
        where ends_at <= statement_timestamp() and not exists (
            select from queued.schedule s where p.kind = 'schedule'
                and (s.owner, s.name) = (p.owner, p.name) and s.last_slot < p.ends_at)
        for update skip locked));
    if found then
        perform queued.wake('');
    end if;
end $$;
