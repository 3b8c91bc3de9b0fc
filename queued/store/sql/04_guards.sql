-- Triggers that refuse changes which would break a promise.

create function queued.keep_final() returns trigger language plpgsql as $$
begin
    perform queued.refuse_move(old.id, format('%s to %s', old.state, new.state));
    return null;
end $$;

create trigger stays_final after update on queued.outcome for each row
    when (new.state <> old.state) execute function queued.keep_final();

-- A job that is finished, or that a daemon holds, must not be made pending as well.
create function queued.check_pending() returns trigger language plpgsql as $$
declare
    final_state queued.state := (select state from queued.outcome where id = new.id);
begin
    if final_state is not null then
        perform queued.refuse_move(new.id, final_state || ' to pending');
    elsif exists (select from queued.claimed where new.id = any(ids)) then
        raise check_violation using message = format('Job %s is held by a daemon. Stop it with '
            '`queued cancel --force`, then `queued retry` it.', new.id);
    end if;
    return null;
end $$;

create trigger has_one_stage after insert on queued.pending for each row
    when (not new.is_checked) execute function queued.check_pending();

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

-- A daemon's jobs are recovered by way of its row.
create function queued.refuse_forgetting() returns trigger language plpgsql as $$
begin
    if exists (select from queued.claimed where daemon_id = old.id) then
        raise restrict_violation using message = format(
            'The daemon with pid %s on %s holds jobs. Another deletes its row once it has '
            'recovered them.', old.pid, old.host);
    end if;
    return old;
end $$;

create trigger holds_jobs before delete on queued.daemon for each row
    execute function queued.refuse_forgetting();
