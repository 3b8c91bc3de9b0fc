-- How a claim of a job ends. The daemon gives the first part, and held_attempts adds the rest.
create type queued.attempt_result as (
    id bigint, claim bigint, state queued.state, outcome text, refund boolean, isolate boolean,
    delay_s float8, duration_ms real, message text, result text, error text, diagnostics text,
    phase text, percent float8, unasked_message text, unasked_error text,

    number integer, handler_max_attempts integer, name text collate "C", host text,
    started_at timestamptz, waited_ms real, on_failure text
);
