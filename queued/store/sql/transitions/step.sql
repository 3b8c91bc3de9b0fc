-- The end of a claim, as the daemon decided it.
create type queued.step as (
    id bigint, claim bigint, state queued.state, outcome text, refund boolean, isolate boolean,
    delay_s float8, duration_ms real, message text, result text, error text, diagnostics text,
    phase text, percent float8
);
