"""A query that lists the objects in the queue's schema, whoever created them."""

# `name` is what the manifest records. It holds no oid, and does not depend on PostgreSQL's version,
# so it survives a dump and a restore. `short_name` is the name in the CREATE statement, `parent` is
# the table of an index, constraint or trigger, and `address` is what DROP takes.
# A subquery for the types' names would raise the estimated cost enough to turn JIT on.
OBJECTS = """(
    with home as (select relnamespace as oid from pg_class where oid = 'queued.migration'::regclass)
    select case c.relkind when 'v' then 'view' when 'c' then 'type' when 'i' then 'index'
            when 'S' then 'sequence' else 'table' end as kind,
        c.relname::text as name, c.relname::text as short_name, t.relname::text as parent, c.oid,
        case c.relkind when 'c' then c.reltype::regtype::text else c.oid::regclass::text end
            as address,
        coalesce(i.indisvalid, true) as is_valid
    from home join pg_class c on c.relnamespace = home.oid
        left join pg_index i on i.indexrelid = c.oid left join pg_class t on t.oid = i.indrelid
    where not exists (
        select from pg_constraint where conrelid = i.indrelid and conindid = c.oid
            and contype <> 'f')
    union all
    select 'constraint', t.relname || '.' || conname, conname, t.relname, k.oid,
        quote_ident(conname), convalidated
    from home join pg_class t on t.relnamespace = home.oid
        join pg_constraint k on conrelid = t.oid
    where contype in ('p', 'u', 'f', 'c', 'x')
    union all
    select 'trigger', t.relname || '.' || tgname, tgname, t.relname, g.oid,
        quote_ident(tgname) || ' on ' || t.oid::regclass::text, tgenabled in ('O', 'A')
    from home join pg_class t on t.relnamespace = home.oid join pg_trigger g on tgrelid = t.oid
    where not tgisinternal
    union all
    select 'function', proname || '(' || array_to_string(array(
            select btrim((pg_identify_object('pg_type'::regclass, argument, 0)).name, '"')
            from unnest(proargtypes) with ordinality a(argument, place) order by place
        ), ',') || ')', proname, null, p.oid, p.oid::regprocedure::text, true
    from home join pg_proc p on pronamespace = home.oid
)"""
