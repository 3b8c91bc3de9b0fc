create function queued.keep_final() returns trigger language plpgsql as $$
begin
    perform queued.refuse_move(old.id, format('%s to %s', old.state, new.state));
    return null;
end $$;

create trigger stays_final after update on queued.outcome for each row
    when (new.state <> old.state) execute function queued.keep_final();
