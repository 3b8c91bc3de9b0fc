-- Whether this pending job's handler, queue or tenant is paused. It relies on hand_over's settings.
create function queued.is_paused(job_id bigint, queue text) returns boolean language plpgsql as $$
begin
    return exists (
        select from queued.pending p, lateral (
            values ('handler', p.name), ('queue', queue), ('tenant', p.tenant)) own(kind, name)
        where id = job_id and (select true from queued.pause
                               where (kind, name) = (own.kind, own.name)));
end $$;
