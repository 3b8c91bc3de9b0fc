-- When the job's unique_for ends. Until then a completed job keeps its row in `job_key`.
alter table queued.job add unique_until timestamptz;
