-- The fields of JobRecord that a plain job leaves at their defaults, as a JSON object.
create function queued.job_details(
    job_id bigint, max_attempts integer, handler_max_attempts integer, owner text,
    parents bigint[], bytes integer, has_state boolean, meta jsonb, tenant text
) returns text language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    state queued.job_state;
    results text;
    expires_in_s float8;
begin
    if has_state then
        select * into state from queued.job_state where id = job_id;
        select date_part('epoch', expires_at - statement_timestamp()) into expires_in_s
        from queued.job where id = job_id;
    end if;
    if bytes > 64 * 1024 * 1024 then
        results := 'null';
    elsif parents is not null then
        select json_object_agg(id, result) into results from queued.outcome where id = any(parents);
    end if;
    return json_strip_nulls(json_build_object(
        'attempt', state.attempts + 1, 'isolated', state.isolated, 'owner', owner,
        'run_at', date_part('epoch', state.run_at), 'parents', results, 'meta', meta,
        'start_by', expires_in_s,  -- The daemon adds the time on its own clock.
        'tenant', tenant,
        'max_attempts', greatest(state.attempts + 1, coalesce(max_attempts, handler_max_attempts))));
end $$;
