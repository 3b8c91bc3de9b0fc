-- Why a finished job cannot be retried now, if an unfinished one has its debounce key.
create function queued.debounce_conflict(old queued.job) returns text language plpgsql stable as $$
begin
    return (
        select format('Job %s was not retried, because job %s has its debounce key and does the '
            'same work.', old.id, job_id)
        from queued.serial_line l
        where key = queued.debounce_line(old.name, old.owner, old.debounce_key)
            and (select true from queued.outcome where id = l.job_id) is null limit 1);
end $$;
