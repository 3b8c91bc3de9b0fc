-- Set back by hand, a job would keep its claim: it could neither start again nor end.
create function queued.refuse_requeue() returns trigger language plpgsql as $$
begin
    raise check_violation using message = format(
        'Job %s is held by a daemon. Stop it with `queued cancel --force`, then `queued retry` it.',
        new.id);
end $$;

create trigger requeues after update of state on queued.live for each row
    when (old.state = 'running' and new.state = 'pending' and new.claim is not null)
    execute function queued.refuse_requeue();
