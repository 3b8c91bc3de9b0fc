-- This is committed before the migration begins, and changes no behaviour of schema 1.
--
-- A call that waited for the migration inside schema 1's submit or cancel_many would go on to use a
-- table that is gone. So their bodies move to functions with the names that schema 2 uses, and they
-- become like schema 2's: they lock queued.migration, and only then look the other function up.
do $$
declare
    home regnamespace := (select relnamespace from pg_class where oid = 'queued.migration'::regclass);
    f record;
begin
    for f in
        select p.oid, proname, prosrc, moved_to, pg_get_functiondef(p.oid) as definition,
            (select string_agg('$' || n, ', ') from generate_series(1, pronargs) n) as arguments
        from pg_proc p
        join (values ('submit', 'store_jobs', 'text, text[], integer, timestamptz, interval,'
                ' integer, text, text, text, bigint[], boolean'),
            ('cancel_many', 'cancel_jobs', 'bigint[], text, boolean')) v(name, moved_to, types)
            on p.oid = to_regprocedure(format('%s.%s(%s)', home, name, types))
        where not exists (select from pg_proc where pronamespace = home and proname = moved_to)
    loop
        execute replace(f.definition, '.' || f.proname || '(', '.' || f.moved_to || '(');
        execute format('revoke execute on function %s.%s from public', home, f.moved_to);
        execute replace(f.definition, f.prosrc, format(
            'begin lock table %1$s.migration in access share mode; return %1$s.%2$s(%3$s); end',
            home, f.moved_to, f.arguments));
    end loop;
end $$;
