-- Raises the error for a schema that is not the one that the caller saw earlier. It is `stable`, so
-- a condition that calls it is tested before the query that it guards.
create function queued.refuse_replaced() returns boolean language plpgsql stable as $$
begin
    raise undefined_table using message = 'the queue''s schema was replaced, as by a restore';
end $$;
