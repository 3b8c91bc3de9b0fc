create function queued.wait_state_at(due_at timestamptz) returns queued.wait_state
language sql stable
    return case when due_at <= statement_timestamp() then 'ready'::queued.wait_state
        else 'scheduled' end;
