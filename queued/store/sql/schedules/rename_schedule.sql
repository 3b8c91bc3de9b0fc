-- Frees the name of an ownerless schedule, which the caller has locked, by adding " (run time)".
create function queued.rename_schedule(old_name text) returns void language plpgsql as $$
declare
    new_name text := left(old_name, 180) || ' (run time)';
    number integer := 1;
begin
    while exists (select from queued.schedule where owner = '' and name = new_name) loop
        number := number + 1;
        new_name := format('%s (run time %s)', left(old_name, 180), number);
    end loop;
    update queued.schedule set name = new_name where owner = '' and name = old_name;
end $$;
