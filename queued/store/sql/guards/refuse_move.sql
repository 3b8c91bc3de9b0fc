create function queued.refuse_move(job bigint, move text) returns void language plpgsql as $$
begin
    raise check_violation using message = format('Job %s cannot go from %s.', job, move);
end $$;
