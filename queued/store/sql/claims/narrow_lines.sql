-- Cuts each line's reach to little more than its share of the next `room` jobs of all lines.
--
-- Reading `room` jobs of every line would cost as many times too much as there are lines. So this
-- steps along the lines in strides, noting only where each stride ends. Once the marks account for
-- `room` jobs, a line that is past that point needs no more steps. The strides of one round add up
-- to `room` at most, and a few rounds do for any mix of handlers, run lengths and priorities.
create function queued.narrow_lines(lines queued.line[], room integer) returns queued.line[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
declare
    marks queued.line_mark[] := array(
        select (name, rank, due_at, id, 1, 1, reach)::queued.line_mark from unnest(lines));
    open queued.line_mark[] := marks;
    reaches queued.line_mark[];
    last queued.line_mark;
    stride integer;
begin
    loop
        select name, rank, due_at, id into last from (
            select *, sum(weight) over (order by rank, due_at, id) as jobs from unnest(marks)
        ) counted where jobs >= room limit 1;
        open := array(select m from unnest(open) m
                      where last.id is null or (rank, due_at, id) <= (last.rank, last.due_at, last.id));
        exit when cardinality(open) = 0;
        stride := least(room / cardinality(open) + 1, 2 * stride);
        reaches := reaches || array(
            select (name, null, null, null, null, null, least(position + stride - 1, reach))
                ::queued.line_mark from unnest(open));
        open := array(
            select (m.name, p.rank, p.due_at, p.id, position + stride, stride, reach)::queued.line_mark
            from unnest(open) m, lateral (
                select rank, due_at, id from queued.pending
                where wait_state = 'ready' and name = m.name
                    and (rank, tenant, due_at, id) >= (m.rank, '', m.due_at, m.id)
                order by rank, tenant, due_at, id offset stride limit 1) p
            where position + stride <= reach);
        marks := marks || open;
    end loop;
    return array(
        select (name, may_prefetch, max_attempts, at_most_once, max_running, rate, rate_window_s,
            tenant_max_running, tenant_rate, tenant_rate_window_s, rank, due_at, id, needed,
            on_failure)::queued.line
        from unnest(lines) full join (
            select name, max(reach) as needed from unnest(reaches) group by name) r using (name)
        where needed is not null or name is null);  -- A full join cannot be a nested loop.
end $$;
