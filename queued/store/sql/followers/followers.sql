-- Reads the jobs that wait for this one, one behind the other: the rest of its serial line, or else
-- a chain of dependants. They stay pending until hand_over claims each. This checks what cannot
-- change meanwhile, and stops at a job that waits for anything else or needs an ordinary claim.
-- With `has_parent`, a job comes `after` the one before it, whose result it must be given.
create function queued.followers(first_id bigint, handlers text[], max_jobs integer)
returns table (
    job_id bigint, handler text, body text, run_at_s float8, details text, has_parent boolean
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    max_bytes constant integer := 2 * 1024 * 1024;
    line text collate "C" := (select key from queued.serial_line s where s.job_id = first_id);
    in_line bigint[];
begin
    if queued.is_debounce_line(line) then  -- Its waiting job can still change.
        return;
    elsif line is not null then
        in_line := array(select s.job_id from queued.serial_line s
                         where key = line and s.job_id <> first_id order by key, s.job_id limit max_jobs);
    end if;
    return query
    with recursive walk(place, id, previous, bytes) as (
        select 0, first_id, null::bigint, 0
        union all
        select place + 1, p.id, walk.id, walk.bytes + p.bytes
        from walk, lateral (  -- A slice is a flat array, as in remove_claimed.
            select id, bytes from queued.pending p
            where id = case when line is not null then (select in_line[:])[place + 1] else (
                    select child_id from queued.dependency
                    where parent_id = walk.id and not has_failed limit 1) end
                and name = any(handlers) and may_prefetch and not has_state
                and (select true from queued.dependency where child_id = p.id
                     and (line is not null or parent_id <> walk.id) limit 1) is null
                and (line is not null
                     or (select true from queued.serial_line s where s.job_id = p.id) is null)
            offset 0) p
        where place < max_jobs and walk.bytes < max_bytes
    )
    select id, name::text, payload::text, date_part('epoch', run_at),
        case when num_nonnulls(max_attempts, owner, meta, tenant, group_key) > 0 then
            queued.job_details(id, max_attempts, null, owner, null, 0, false, meta, tenant, group_key)
        end, after is not null
    from (
        select j.*, bool_and(run_if is distinct from 'any_failed'
            and (after is null or after = array[previous])) over (order by place) as is_reached
        from walk, lateral (
            select id, name, payload, run_at, max_attempts, owner, meta, tenant, group_key, after, run_if
            from queued.job where id = walk.id offset 0) j
        where place > 0) read
    where is_reached;
end $$;
