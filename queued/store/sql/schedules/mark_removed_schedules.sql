-- Marks the config schedules that neither the asker nor any other daemon has. Returns whether some
-- that the asker lacks are left, so that it has to ask again.
create function queued.mark_removed_schedules(asker bigint, own_names text[]) returns boolean
language plpgsql as $$
begin
    update queued.schedule set is_removed = true, next_slot = null where owner = '' and name in (
        select name from queued.schedule s
        where definition is not null and not is_removed and name <> all(own_names) and not exists (
            select from queued.daemon d
            where d.id <> asker and d.condemned is null and d.schedules ? s.name)
        for update skip locked);
    return exists (select from queued.schedule
        where definition is not null and not is_removed and name <> all(own_names));
end $$;
