-- Carries out a deferred enqueue with a debounce key. False if a lock is in the way.
create function queued.apply_debounced(waiting bigint, new queued.job) returns boolean
language plpgsql as $$
declare
    line text := queued.debounce_line(new.name, new.owner, new.debounce_key);
    newer queued.job;
begin
    -- If a newer payload has started meanwhile, the run that this enqueue is owed repeats it.
    select * into newer from queued.job
    where id = any(waiting || array(select job_id from queued.serial_line where key = line))
        and debounce_version > new.debounce_version
    order by debounce_version desc limit 1;
    if found then
        new.payload := newer.payload;
        new.debounce_version := newer.debounce_version;
    end if;
    return queued.debounce(new, new.payload::text, true) is not null;
end $$;
