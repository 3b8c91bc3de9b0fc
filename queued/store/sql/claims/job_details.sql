-- The fields of JobRecord that a plain job leaves at their defaults, as a JSON object.
create function queued.job_details(
    job_id bigint, max_attempts integer, handler_max_attempts integer, owner text,
    parents bigint[], bytes integer, has_state boolean, meta jsonb, tenant text, group_key text
) returns text language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    state queued.job_state;
    results text;
    failed_parents bigint[];
    has_steps boolean;
    expires_in_s float8;
    fits boolean := bytes <= 64 * 1024 * 1024;
begin
    if has_state then
        select * into state from queued.job_state where id = job_id;
        has_steps := (select true from queued.step s where s.job_id = job_details.job_id limit 1);
        select date_part('epoch', expires_at - statement_timestamp()) into expires_in_s
        from queued.job where id = job_id;
    end if;
    if parents is not null then
        select json_object_agg(id, result) filter (where state_of = 'completed' and fits),
            array_agg(id order by id) filter (where state_of <> 'completed')
        into results, failed_parents
        from (select id, result, o.state as state_of from queued.outcome o
              where id = any(parents)) parent;
    end if;
    if not fits then
        results := 'null';
    end if;
    return json_strip_nulls(json_build_object(
        'attempt', state.attempts + 1, 'isolated', state.isolated, 'owner', owner,
        'run_at', date_part('epoch', state.run_at), 'parents', results, 'meta', meta,
        'start_by', expires_in_s,  -- The daemon adds the time on its own clock.
        'tenant', tenant, 'group_key', group_key, 'failed_parents', failed_parents,
        'has_steps', has_steps,
        'max_attempts', greatest(state.attempts + 1, coalesce(max_attempts, handler_max_attempts))));
end $$;
