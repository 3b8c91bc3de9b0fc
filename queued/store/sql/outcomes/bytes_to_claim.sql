-- The size of a job's payload and of its parents' results.
create function queued.bytes_to_claim(payload_bytes integer, parents bigint[]) returns integer
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan as $$
begin
    if parents is null then
        return payload_bytes;
    end if;
    return (select least(1e9, payload_bytes + coalesce(sum(octet_length(result::text)), 0))
            from queued.outcome where id = any(parents));
end $$;
