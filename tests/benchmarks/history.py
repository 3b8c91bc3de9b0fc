"""Writes finished jobs straight into the tables, since running millions would take too long."""

FINISHED_JOBS = """
with made as (
    select n, nextval('queued.job_id') as id, ('{{"n":' || n || '}}') as payload, {name} as name,
        case when {failed} then 'failed' else 'completed' end::queued.state as state,
        now() - %(newest)s::interval - %(span)s::interval * (1 - n::float8 / %(jobs)s) as at
    from generate_series(1, %(jobs)s) n
), jobs as (
    insert into queued.job (id, created_at, run_at, priority, name, payload, payload_bytes,
        unique_key, unique_until)
    select id, at, at, 0, name, payload::json, length(payload), {key}, {unique_until} from made
)
insert into queued.outcome (id, claim, started_at, finished_at, state, duration_ms,
    handler_max_attempts, counts_attempt, name, host)
select id, n, at, at, state, mod(n, 200), 3, true, name, 'host' from made
"""


def write(trial, jobs, name, failed="false", newest="0", span="0", key="null", unique_until="null"):
    """`name`, `failed`, `key` and `unique_until` are SQL over the job's number `n`. The last job
    finished `newest` ago, and the first one `span` before that.
    """
    statement = FINISHED_JOBS.format(name=name, failed=failed, key=key, unique_until=unique_until)
    with trial.sql.transaction():
        # No daemon has claimed these jobs, so the trigger that ends a claim has nothing to do.
        trial.sql.execute("set local session_replication_role = replica")
        trial.sql.execute(statement, {"jobs": jobs, "newest": newest, "span": span})
