-- Checks an enqueue that has a debounce key or a max_delay, and carries it out. Of several
-- payloads the last is the newest, and all get one id.
create function queued.store_debounced(new queued.job, payloads text[], max_delay interval)
returns bigint[] language plpgsql as $$
declare
    count integer := cardinality(payloads);
    other text := case when new.unique_key is not null then 'unique_key'
        when new.serial_key is not null then 'serial_key' when new.after is not null then 'after' end;
begin
    if new.debounce_key is null then
        perform queued.refuse('max_delay', 'max_delay needs a debounce_key.');
    elsif other is not null then
        perform queued.refuse(other, format('Give debounce_key or %s, not both.', other));
    end if;
    perform queued.check_duration('max_delay', max_delay);
    if coalesce(count, 0) = 0 then
        return '{}';
    end if;
    perform queued.payload_bytes(payloads[count]);
    new.created_at := statement_timestamp();
    new.debounce_until := new.created_at + max_delay;
    new.debounce_version := queued.next_debounce_version(
        queued.debounce_line(new.name, new.owner, new.debounce_key));
    return array_fill(queued.debounce(new, payloads[count]), array[count]);
end $$;
