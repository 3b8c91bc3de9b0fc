-- What any of the jobs in a range of ids takes part in. One probe of each table for the whole
-- range spares plain jobs a search for each id. Its callers pin the plan.
create function queued.holdings_between(
    first_id bigint, last_id bigint, out has_unique_key boolean, out is_in_line boolean,
    out has_dependants boolean, out has_parents boolean
) language plpgsql as $$
begin
    select exists (select from queued.unique_lock where job_id between first_id and last_id),
        exists (select from queued.serial_line where job_id between first_id and last_id),
        exists (select from queued.dependency
                where parent_id between first_id and last_id and not has_failed),
        exists (select from queued.dependency where child_id between first_id and last_id)
    into has_unique_key, is_in_line, has_dependants, has_parents;
end $$;
