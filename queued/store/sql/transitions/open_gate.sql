create function queued.open_gate(run_at timestamptz) returns queued.gate language sql stable
    return case when run_at <= statement_timestamp() then 'ready' else 'scheduled' end::queued.gate;
