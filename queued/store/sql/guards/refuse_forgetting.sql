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
