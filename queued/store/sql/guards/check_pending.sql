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
