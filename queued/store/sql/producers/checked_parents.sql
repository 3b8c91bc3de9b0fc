-- The jobs that `after` stands for: the newest retry of each. It locks them against retention until
-- the caller commits. With `only_owner`, other owners' jobs do not exist.
create function queued.checked_parents(after bigint[], only_owner text) returns bigint[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
#variable_conflict use_variable
declare
    parents bigint[];
    missing bigint;
begin
    parents := array(
        select distinct case
            when (select retried_as from queued.outcome where id = parent) is null then parent
            else queued.latest_retry(parent) end
        from unnest(after) parent order by 1);
    select parent into missing from (
        select unnest(parents || after)
        except
        select id from (
            select id from queued.job
            where id = any(parents || after) and (only_owner is null or owner = only_owner)
            for key share) reachable
    ) unreachable(parent) order by 1 limit 1;
    if found then
        perform queued.refuse('after', format(
            'after names job %s, which does not exist.', coalesce(missing::text, 'NULL')));
    end if;
    return nullif(parents, '{}');
end $$;
