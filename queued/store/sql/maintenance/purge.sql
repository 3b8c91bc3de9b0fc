-- Deletes final jobs, but not one whose result a live job has yet to read.
create function queued.purge(ids bigint[]) returns integer language plpgsql
set enable_seqscan = off set jit = off as $$
declare
    purged bigint[];
begin
    with gone as (
        delete from queued.history where id = any(array(
            select h.id from queued.history h
            where h.id = any(ids) and case
                when exists (select from queued.live where after is not null)
                then (select true from queued.live where after @> array[h.id] limit 1) is null
                else true end
            for update skip locked))
        returning id
    )
    select array_agg(id) into purged from gone;
    delete from queued.attempt where job_id = any(purged);
    return coalesce(cardinality(purged), 0);
end $$;
