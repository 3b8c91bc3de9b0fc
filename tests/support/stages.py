"""Moves jobs between stages with plain SQL, for tests that run no daemon."""


def add_daemon(sql):
    """Registers the daemon to which `claim_all` gives its claims."""
    sql(
        "insert into queued.daemon (id, host, pid, instance, stale_after, queues, handlers,"
        " schedules, schema_version) values (1, 'host', 1, 'one', '1h', '{}', '{}', '{}',"
        " (select max(version) from queued.migration))"
    )


def claim_all(sql):
    """Puts every ready job in a claim, one for each handler."""
    sql(
        "with taken as (delete from queued.pending where wait_state = 'ready' returning id, name)"
        " insert into queued.claimed (token, daemon_id, started_at, max_attempts, at_most_once,"
        " name, ids, started)"
        " select nextval('queued.claim_token'), 1, now(), 3, false, name, array_agg(id), '{}'"
        " from taken group by name"
    )


def finish(sql, job_ids, state):
    """Stores an outcome for each job, under the claim that holds it, if there is one."""
    sql(
        "insert into queued.outcome (id, claim, finished_at, state, counts_attempt, name)"
        " select id, token, now(), %s, token is not null, name from queued.job"
        " left join (select unnest(ids) as id, token from queued.claimed) held using (id)"
        " where id = any(%s::bigint[])",
        state,
        job_ids,
    )


def give_back(sql):
    """Makes the first job of each claim pending again, as a daemon does if it has not started."""
    sql(
        "select queued.record_attempts(json_agg(json_build_object("
        "'id', ids[1], 'claim', token, 'state', 'pending'))) from queued.claimed"
    )


def make_pending(sql, job_id):
    """Adds a row to `pending` as someone might by hand, whatever stage the job is in."""
    sql(
        "insert into queued.pending (id, due_at, wait_state, rank, bytes, may_prefetch, name)"
        " select id, now(), 'ready', 0, 2, true, name from queued.job where id = %s",
        job_id,
    )


def unblock_all(sql):
    """Does what a daemon does for blocked jobs, until no more can be done."""
    maintain = "select (queued.apply_deferred(0)).done, queued.retry_dependants(false),"
    while sql(f"{maintain} (queued.unblock(1000)).done") != [(0, 0, 0)]:
        pass


def delete_all_jobs(sql):
    """Empties the queue, for tests that share a database."""
    tables = "claimed pending outcome job_state job_key serial_line dependency recheck job"
    tables += " deferred_enqueue step_children job_signal job_identity latest_job"
    sql("; ".join(f"delete from queued.{table}" for table in tables.split()))
