-- Values of an indexed expression on a column of `job` that start with a text, in any letter case.
-- The text comes as its letters in each case. The prefix grows by one letter at a time, while some
-- value starts with it, so each letter takes two index lookups and no lowercase index is needed.
--
-- For a column that is always NULL, PostgreSQL would expect a costly scan and compile the query.
create function queued.names_starting_with(
    job_column text, expression text, lowercase text[], uppercase text[], max_spellings integer,
    max_each integer
) returns setof text language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
begin
    return query execute format($query$
        with recursive spelling(prefix, size) as (
            select '' collate "C", 0
            union
            select prefix || letter, size + 1
            from spelling, lateral (values ($1[size + 1]), ($2[size + 1])) cases(letter)
            where size < cardinality($1)
                and starts_with((%1$s >= prefix || letter order by 1 limit 1), prefix || letter)
        ), completion(prefix, value, place) as (
            (select prefix, (%1$s >= prefix order by 1 limit 1), 1 from spelling
             where size = cardinality($1) limit $3)
            union all
            select prefix, (%1$s > value order by 1 limit 1), place + 1 from completion
            where place < $4 and starts_with(value, prefix)
        )
        select value from completion where starts_with(value, prefix)$query$,
        format('select %2$s from queued.job where %1$I is not null and %2$s', job_column, expression)
    ) using lowercase, uppercase, max_spellings, max_each;
end $$;
