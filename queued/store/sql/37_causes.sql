-- Decides which failures have the same cause.

create function queued.short_hash(value text, digits integer) returns text language sql immutable as $$
    select right(lpad(to_hex(hashtextextended(value, 0)), 16, '0'), digits);
$$;

-- Replaces each number, and each word with a digit in it, by "#".
create function queued.without_numbers(error text) returns text language sql immutable as $$
    select regexp_replace(error, $re$-?(?:\w+-)*\w*\d[\w-]*(?:[.,:+]\d[\w-]*)*$re$, '#', 'g');
$$;

-- Replaces by "#" what usually differs between jobs that failed for one reason.
create function queued.without_values(error text) returns text language plpgsql immutable as $$
begin
    -- Quoted values, addresses and paths.
    error := regexp_replace(error, $re$\Y'[^']*'|"[^"]*"|\S*@\S+|\S+://\S+$re$, '#', 'g');
    if strpos(error, '/') > 0 then
        error := regexp_replace(error,
            $re$(^|[\s(=])(?:[~.]*/[^\s,:;)]+|[\w.-]+/[^\s,:;)]*(?:/|\.[a-z])[^\s,:;)]*)$re$,
            '\1#', 'g');
    end if;
    error := queued.without_numbers(error);
    -- A user's name, where the words around it show that it is one.
    if error ~* 'user|customer|account|tenant|login' then
        error := regexp_replace(error,
            $re$\m((?:such|unknown|for|to|of|by) (?:user|customer|account|tenant) $re$
            || $re$|(?:user|customer|account|tenant|login)(?:_?name)?(?:=|: )$re$
            || $re$|(?:user(?:name)?|customer|account|tenant) $re$
            || $re$(?=\S+ (?:not|has|is|was|does|did|can|cannot|could|already)\M))$re$
            || $re$(?!(?:\w{3,}(?:ed|ing)|not|no|is|was|has|does|did|could|in|invalid|id|name|email$re$
            || $re$|phone|address|password|token|session|quota|limit|balance|card|profile)\M)$re$
            || $re$\w+(?:[.-]\w+)*$re$, '\1#', 'gi');
    end if;
    -- The words of a date, and the length of a list.
    return regexp_replace(regexp_replace(error,
        $re$\m(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? +)?(?:# )?$re$
        || $re$(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$re$
        || $re$(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)? +#|# [AP]M\M$re$, '#', 'g'),
        '#(?:, #)+', '#', 'g');
end $$;

-- The values that do tell causes apart, although without_values removes them.
create function queued.telling_values(error text) returns text language sql immutable as $$
select
    -- A status, as in "HTTP 404" or "[Errno 28]".
    coalesce(substring(error from
        $re$(?i)\m(?:(?:http(?:/\d(?:\.\d)?)?|(?:http)?status(?:_?code)?|code|errno|signal|exit)$re$
        || $re$\W{1,3}|(?:error|response|returned)\W{1,3}(?=[45]\d\d))(\d{1,3})$re$
        || $re$(?![\w-]|[.,:]\d)$re$), '')
    -- The fields of a response that describe its error, and the names of things in a program.
    || array_to_string(array(
        select ' ' || queued.without_values(coalesce(found[1], found[2])) from regexp_matches(error,
            $re$(?:(?:errors?|code|type|reason|status|message|detail|description)\\?["']?\s*(?:=>|[:=])$re$
            || $re$\s*\[?|\m(?:attribute|argument|named?(?= ')|column|relation|table|constraint|field$re$
            || $re$|property|reading|array key|module):? )\\?(?:"([^"\\]*)|'([^'\\]*))$re$, 'gi') found
        limit 20), '')
    -- Hosts: in a URL, after a word that announces one, or before a port.
    || array_to_string(array(
        select ' ' || lower(coalesce(found[1], found[2], found[3])) from regexp_matches(error,
            $re$://(?:[^\s/@]*@)?([\w.-]*\w|\[[\w:]+\])$re$
            || $re$|\m(?:host(?: ?name)?|server at|connect(?:ing|ion)? to|resolve|ENOTFOUND)$re$
            || $re$["']?[ =:]+["']?(?!host\M|server\M|https?:)([\w.-]*\w)$re$
            || $re$|\m((?:\d+\.){3}\d+|[a-z][\w-]*(?:\.[\w-]+)+(?<!\.py|\.php|\.[cm]?js|\.ts|\.rb|\.go))$re$
            || $re$(?::|', )\d{2,5}\M$re$, 'gi') found
        limit 20), '');
$$;

-- The first line of each exception that led to the last one of a Python traceback, in order.
create function queued.chained_errors(diagnostics text) returns text[] language sql immutable as $$
select array(
    select substring(part from $re$(?n)^(?!Traceback \(most)[^\s].*$re$)
    from unnest(trim_array(regexp_split_to_array(coalesce(diagnostics, ''),
        '\n\n(?:The above exception was the direct cause|During handling of the above).*?:\n\n', 'n'), 1)
    ) part limit 10);
$$;

-- Attempts that failed in the same way have the same signature. For an exception it covers the type,
-- the file and function that raised it, and the exceptions that led to it. The line number is left
-- out, because most edits change it.
--
-- `wording` tells the errors of one cause apart by everything except their numbers.
create function queued.sign_attempt() returns trigger language plpgsql as $$
declare
    error text := coalesce(new.error, new.message, '');
    cause text := queued.without_values(error) || queued.telling_values(error);
    earlier text;
begin
    if strpos(new.diagnostics, 'Traceback (most recent call last)') > 0 then
        cause := cause || ' ' || split_part(error, ':', 1) || ' ' || regexp_replace(
            split_part(split_part(new.diagnostics, '  File "', -1), chr(10), 1),
            '^.*/|, line \d+', '', 'g');
    end if;
    if strpos(new.diagnostics, ' above exception') > 0 then
        foreach earlier in array queued.chained_errors(new.diagnostics) loop
            cause := concat(cause, ' ', queued.without_values(left(earlier, 1000)),
                queued.telling_values(left(earlier, 1000)));
        end loop;
    end if;
    new.signature := queued.short_hash(cause, 10);
    new.wording := queued.short_hash('#' || queued.without_numbers(error), 8);
    return new;
end $$;

create trigger is_signed before insert on queued.attempt for each row
    when (new.error is not null or new.outcome = 'failed') execute function queued.sign_attempt();

-- The id of a cause of failure: six digits for the handler, then the attempt's signature.
create function queued.cause_id(handler text, signature text) returns text language sql immutable as $$
    select queued.short_hash(handler, 6) || coalesce(signature, '0000000000');
$$;
