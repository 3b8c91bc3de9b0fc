create function queued.duration_bounds_ms() returns real[] language sql immutable
    return '{10, 100, 1000, 10000, 60000, 600000, 3600000}'::real[];
