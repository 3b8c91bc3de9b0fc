-- The finished steps of jobs. No role but the queue's owner is granted any of it.
create table queued.step (
    job_id bigint not null,
    stored_at timestamptz not null,
    wake_at timestamptz,  -- Only a sleep has one.
    number integer not null,  -- how many steps the job had stored before
    name text collate "C" not null,
    result text not null,  -- JSON that only a worker parses
    primary key (job_id, name)
);

-- The enqueues that steps have made, so that a repeated step gets the same ids.
create table queued.step_enqueue (
    job_id bigint not null,
    key text collate "C" not null,
    ids text,  -- separated by commas; null only inside the statement that enqueues
    primary key (job_id, key)
);
