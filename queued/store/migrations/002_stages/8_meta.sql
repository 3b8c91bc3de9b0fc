alter table queued.job add meta jsonb;  -- An object of strings, or NULL if it would be empty.

-- queued.enqueue gains arguments, which makes it another function. Dropping the old one would fail
-- the statements that are waiting for this migration, so it is renamed and then replaced in place.
do $$
declare
    released regprocedure := to_regprocedure('queued.enqueue(text, anycompatible, integer,'
        ' timestamptz, interval, integer, text, text, text, bigint[])');
begin
    if released is not null and to_regproc('queued.enqueue_v1') is null then
        execute format('alter function %s rename to enqueue_v1', released);
        perform set_config('queued_upgrade.old', (old || array(
            select replace(name, ' enqueue(', ' enqueue_v1(') from unnest(old) name
            where starts_with(name, 'function enqueue(')))::text, true)
        from (select current_setting('queued_upgrade.old')::text[]) installed(old);
    end if;
end $$;
