"""Makes the default role and database. It is for psql, run as `postgres` with `role` set."""

SCRIPT = r"""
select not exists (select from pg_roles where rolname = :'role') as lacks_role,
    not exists (select from pg_database where datname = 'queued') as lacks_database \gset
\if :lacks_role
    create role :"role" login;
    \echo Created the database role :role.
\endif
\if :lacks_database
    create database queued owner :"role" encoding 'UTF8' locale 'C' template template0;
    \echo Created the database queued.
\endif
-- The service has changed its user since the database was made.
select rolname = 'queued' and not pg_has_role(:'role', datdba, 'member') as is_new_user
from pg_database join pg_roles on pg_roles.oid = datdba
where datname = 'queued' \gset
\if :is_new_user
    grant queued to :"role";
    \echo The database role :role now has the rights of the role queued.
\endif
"""
