create function queued.check_text(field text, value text, longest integer) returns void
language plpgsql as $$
begin
    if value = '' or length(value) > longest or strpos(value, chr(31)) > 0 then
        perform queued.refuse(field, format(
            '%s must be 1 to %s characters long, without the unit separator (U+001F).',
            field, longest));
    end if;
end $$;
