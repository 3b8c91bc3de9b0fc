-- What a daemon asks of one handler. `from_rank` and `from_id` are where the scan resumes.
create type queued.want as (
    name text collate "C", most integer, may_prefetch boolean, max_attempts integer, at_most_once boolean,
    from_rank integer, from_id bigint, max_running integer, rate integer, rate_window_s float8
);
