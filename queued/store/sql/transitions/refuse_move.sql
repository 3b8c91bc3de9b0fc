-- The moves that a job may make. The conditions are in WHEN clauses of AFTER triggers, so a legal
-- move neither calls a function nor locks its row twice.
create function queued.refuse_move() returns trigger language plpgsql as $$
begin
    raise check_violation using message = format(
        'Job %s cannot go from %s to %s.', new.id,
        coalesce(to_jsonb(new) ->> case tg_op when 'INSERT' then 'left_state' end,
                 old.state::text, 'nothing'),
        new.state);
end $$;

create trigger starts_pending after insert on queued.live for each row
    when (new.state <> 'pending') execute function queued.refuse_move();

create trigger moves after update of state on queued.live for each row
    when (not case old.state
        when 'pending' then new.state in ('pending', 'running')
        when 'running' then new.state in ('running', 'pending', 'cancel_requested')
        else new.state = 'cancel_requested'
    end) execute function queued.refuse_move();

create trigger finishes after insert on queued.history for each row
    when (not case new.left_state
        when 'running' then new.state in ('completed', 'failed')
        when 'pending' then new.state = 'cancelled'
        when 'cancel_requested' then new.state in ('completed', 'failed', 'cancelled')
        else false
    end) execute function queued.refuse_move();

create trigger stays_final after update on queued.history for each row
    when (new.state <> old.state) execute function queued.refuse_move();
