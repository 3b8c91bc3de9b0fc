-- What jobs have printed and logged. No role but the queue's owner is granted any of it.
create table queued.job_output (
    job_id bigint not null,
    claim bigint not null,
    start bigint not null,  -- how many bytes the attempt had written before, kept or not
    attempt integer not null,
    text text not null,
    primary key (job_id, claim, start)
);
