-- queued/units.py has the same limit, and also counts a year as 365.25 days.
create function queued.check_duration(field text, value interval) returns void
language plpgsql as $$
begin
    if date_part('epoch', value) not between 0 and 100 * 365.25 * 86400 then
        perform queued.refuse(field, field || ' must be from zero to 100 years.');
    end if;
end $$;
