-- How long jobs in each final state are kept by the daemons whose config does not say. A state has a
-- row once a daemon has set its retention. The table exists already where a backup of an earlier
-- schema was restored over this one.
create table if not exists queued.retention (
    state queued.state primary key,
    kept interval,  -- NULL is for ever.
    after_id bigint not null default 0  -- Jobs up to this id are kept for ever.
);

-- Earlier schemas did not record the retention, so it may have been longer than the default. Their
-- jobs are kept until a daemon sets one, and the defaults apply to later jobs.
insert into queued.retention (state, kept, after_id)
select state::queued.state, kept::interval, newest.id
from (values ('completed', '7 days'), ('cancelled', '7 days'), ('failed', '30 days')) d (state, kept),
    (select id from queued.job order by id desc limit 1) newest
on conflict (state) do update set after_id = excluded.after_id;
