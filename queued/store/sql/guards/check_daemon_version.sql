-- A daemon that has outlived a migration must not keep its lease, or its jobs would stay running.
create function queued.check_daemon_version() returns trigger language plpgsql as $$
declare
    installed integer := (select max(version) from queued.migration);
begin
    if new.schema_version <> installed then
        raise object_not_in_prerequisite_state using message = format(
            'the database has schema version %s, and this daemon is for version %s. Upgrade '
            'queued on this host, and restart the daemon', installed, new.schema_version);
    end if;
    return null;
end $$;

create trigger knows_the_schema after insert or update of heartbeat_at on queued.daemon
    for each row execute function queued.check_daemon_version();
