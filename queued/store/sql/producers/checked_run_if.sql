-- The condition as it is stored: NULL for the default.
create function queued.checked_run_if(run_if text, after bigint[]) returns text
language plpgsql as $$
begin
    if run_if not in ('all_completed', 'any_failed', 'all_finished') then
        perform queued.refuse('run_if',
            'run_if must be one of: all_completed, any_failed, all_finished.');
    elsif after is null then
        perform queued.refuse('run_if', 'run_if needs after.');
    end if;
    return nullif(run_if, 'all_completed');
end $$;
