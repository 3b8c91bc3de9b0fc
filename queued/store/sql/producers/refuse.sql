create function queued.refuse(field text, problem text) returns integer language plpgsql as $$
begin
    raise invalid_parameter_value using message = problem, column = field;
end $$;
