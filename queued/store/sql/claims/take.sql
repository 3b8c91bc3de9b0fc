-- Moves the chosen jobs from `pending` to `claimed`, and returns them in order as columns, which
-- cost far less than rows on both sides. No JSON text can hold the payloads' separator.
-- A large payload is left empty. The daemon reads those as rows, which need no large buffer.
-- The order is that of the ids `in_order`, or without them by priority and place in line.
create function queued.take(
    chosen tid[], in_order bigint[], lines queued.line[], started bigint[], token bigint,
    daemon bigint, host text,
    out ids bigint[], out names text[], out run_ats float8[], out payloads text, out details text
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan set lock_timeout = '1s' as $$
declare
    handlers text[] collate "C" := array(select name from unnest(lines));
    sorted_ids bigint[];
    places integer[];
begin
    if in_order is not null then
        select array_agg(id), array_agg(place) into sorted_ids, places from (
            select * from unnest(in_order) with ordinality j(id, place) order by id) sorted;
    end if;
    with taken as (
        -- A row with no xmax has never been locked, so it is spared the lock that finds that out.
        delete from queued.pending p where ctid = any(chosen) and (xmax = 0
            or (select true from queued.pending where ctid = p.ctid for update skip locked))
            and (expires_at <= statement_timestamp()) is not true
        returning id, name, rank, due_at, bytes, has_state
    ), held as (
        insert into queued.claimed (token, daemon_id, started_at, mean_wait_ms, max_attempts,
            at_most_once, name, host, ids, started, undated, has_rate, has_tenant_rate, on_failure)
        select token, daemon, statement_timestamp(),
            (date_part('epoch', statement_timestamp()) - due_s) * 1000, (line).max_attempts,
            (line).at_most_once, name, host, job_ids, started,
            case when coalesce((line).rate, (line).tenant_rate) is not null then job_ids end,
            (line).rate is not null, (line).tenant_rate is not null, (line).on_failure
        from (
            select name, lines[array_position(handlers, name)] as line, array_agg(id) as job_ids,
                avg(date_part('epoch', least(due_at, statement_timestamp()))) as due_s
            from taken group by name
        ) grouped
        returning name, case when has_rate then cardinality(undated) end as permits
    ), counted as (
        update queued.throttle t set permits = t.permits + held.permits
        from held where t.name = held.name and held.permits > 0
    )
    select array_agg(t.id), array_agg(t.name), array_agg(date_part('epoch', run_at)),
        string_agg(case when payload_bytes <= 2000 then payload::text else '' end, chr(31)),
        string_agg(case
            when has_state or after is not null then queued.job_details(t.id, max_attempts,
                lines[array_position(handlers, t.name)].max_attempts, owner, after, bytes, has_state,
                meta, j.tenant, group_key)
            when owner is null and max_attempts is null and meta is null and group_key is null
                then coalesce('{"tenant":' || to_json(j.tenant)::text || '}', 'null')
            else json_build_object('owner', owner, 'max_attempts', max_attempts, 'meta', meta,
                'tenant', j.tenant, 'group_key', group_key)::text
            end, ',')
    into ids, names, run_ats, payloads, details
    from (select * from taken order by coalesce(  -- Slices are flat, as in remove_claimed.
            (select places[:])[width_bucket(id, (select sorted_ids[:]))], rank), due_at, id) t,
        lateral (select run_at, payload, payload_bytes, owner, max_attempts, after, meta, tenant,
                     group_key from queued.job where id = t.id offset 0) j;
end $$;
