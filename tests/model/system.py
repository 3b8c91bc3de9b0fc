"""The real queue, with the test in the place of a daemon, so that it decides what happens when."""

import json
import time
from datetime import timedelta

import psycopg

import queued
from queued.store.admin.migrate import LATEST
from queued.store.queue import (
    attempts,
    bulk,
    claims,
    leases,
    maintenance,
    pauses,
    steps,
)
from tests.model.job import LIMIT

HANDLERS = ("a", "b")
HOUR = timedelta(hours=1)
_DAEMON = 1
_MAX_ATTEMPTS = 2
_MAX_ROUNDS = 200
_BOOKKEEPING = "pending claimed job_state step serial_line dependency recheck deferred_enqueue"
_SINCE_SCHEMA_3 = "job_key job_identity latest_job step_children job_signal"


class System:
    unchecked = ()  # what handlers see that is not compared with the model
    has_workflows = True
    has_timed_pauses = True
    has_limits = True
    missing_options = ()
    missing_steps = ()
    bookkeeping = (*_BOOKKEEPING.split(), *_SINCE_SCHEMA_3.split())
    upkeep = (
        "select (queued.apply_deferred(0)).done, queued.retry_dependants(false),"
        " queued.cancel_expired(1000), queued.promote(1000), (queued.unblock(1000)).done"
    )

    def __init__(self, dsn):
        dsn = psycopg.conninfo.make_conninfo(dsn, options="-c statement_timeout=20s -c jit=off")
        self.client = queued.Client(dsn)
        self.transaction = psycopg.connect(dsn)
        self._connection = psycopg.connect(dsn, autocommit=True)
        self._sql = self._connection.execute
        self._perform = self.client.session.perform
        self._running = {}
        handlers = dict.fromkeys(HANDLERS, "default")
        daemon = leases.DaemonInfo("host", 1, "", HOUR, {"default": 9}, handlers, {}, {})
        self._perform(leases.register(_DAEMON, daemon, LATEST))
        self._perform(leases.renew(_DAEMON, daemon))
        self._times = self._sql(
            "select relname, array_agg(attname::text) from pg_class c"
            " join pg_attribute on attrelid = c.oid and atttypid = 'timestamptz'::regtype"
            " where relnamespace = 'queued'::regnamespace and relkind = 'r'"
            " and relname in ('job', 'job_state', 'pending', 'claimed', 'outcome', 'step',"
            " 'job_signal', 'pause') group by 1"
        ).fetchall()

    def close(self):
        for each in (self.transaction, self._connection, self.client):
            each.close()

    def empty(self):
        self.transaction.rollback()
        self._running.clear()
        tables = (*self.bookkeeping, "job", "outcome", "attempt", "step_enqueue", "pause")
        tables += ("limit_turn",) * self.has_limits
        self._without_triggers(f"delete from queued.{table}" for table in tables)

    def _without_triggers(self, statements):
        self._sql("; ".join(["set local session_replication_role = replica", *statements]))

    def advance(self, hours):
        """Time passes for every job, finished or not, by moving its times back."""
        self._without_triggers(
            f"update queued.{table} set "
            + ", ".join(f"{column} = {column} - interval '{hours} h'" for column in columns)
            for table, columns in self._times
        )

    def maintain(self):
        for _ in range(_MAX_ROUNDS):
            if not any(self._sql(self.upkeep).fetchone()):
                return
        raise AssertionError("The daemon's upkeep does not come to an end.")

    def enqueue_in_step(self, caller, enqueue):
        """Calls `enqueue` with a connection of the running job, and records it as a step does."""
        self._sql(f"set application_name = 'queued job {caller}'")
        try:
            job_id = enqueue(self._connection)
        finally:
            self._sql("reset application_name")
        key = str(job_id)
        self._sql("select queued.step_enqueue_ids(%s, %s, %s)", [caller, key, key])
        return job_id

    def enqueue_as(self, caller, new_job):
        """As `job.enqueue` does, which names its job."""
        from queued.store.queue.new_jobs import submit_each  # Earlier releases do not have it.

        ids, params = submit_each(_as_text([new_job]), caller)
        return int(self._sql(f"select {ids}", params).fetchone()[0])

    def _write(self, job_id, name, result, hours, kind):
        number = len(self._perform(steps.load(job_id)))
        step = steps.Step(number, name, result, hours and hours * 3600, kind)
        return steps.NewSteps(job_id, self._running[job_id][0], [step])

    def store_step(self, job_id, name, result="null", hours=None, kind="step"):
        [written] = self._perform(steps.store([self._write(job_id, name, result, hours, kind)]))
        assert written

    def sleep(self, job_id, name, hours):
        """Returns whether the sleep is over."""
        self.store_step(job_id, name, hours=hours, kind="sleep")
        return self._step(job_id, name).sleep_s <= 0

    def wait_signal(self, job_id, name, hours):
        """Returns the signal's data, "timeout", or None if the job has to wait."""
        self.store_step(job_id, name, None, hours, "signal")
        step = self._step(job_id, name)
        return step.error or json.loads(step.result or "null")

    def _step(self, job_id, name):
        return next(step for step in self._perform(steps.load(job_id)) if step.name == name)

    def start_children(self, job_id, name, new_jobs):
        """Returns their ids, or None if the job has been asked to stop."""
        write = self._write(job_id, name, None, None, "children")
        children = [steps.NewChildren(*group) for group in _as_text(new_jobs)]
        if self._perform(steps.start_children(write, children, False)):
            stored = "select ids from queued.step_children where job_id = %s and name = %s"
            return self._sql(stored, [job_id, name]).fetchone()[0]
        return None

    def children(self, job_id, name):
        """The id, state and result of each. The state is None unless it is final."""
        found = self._perform(steps.children_page(job_id, name, 0)).children
        return [(c.id, c.state, c.state and c.result and json.loads(c.result)) for c in found]

    def claim(self, slots, max_running=None):
        """Returns what each job's handler would see, by id. Times are hours from now."""
        lines = [*HANDLERS, *(f"\x1fdefault\x1f{name}" for name in HANDLERS)]
        quotas = [claims.HandlerQuota(name, False, _MAX_ATTEMPTS, False) for name in lines]
        for quota in quotas if max_running else ():
            quota.shared_limit = LIMIT
            quota.limits = [claims.LimitRule(claims.SHARED + LIMIT, max_running)]
        request = claims.ClaimRequest("default", slots, slots, quotas, claims.ScanState())
        for _ in range(2 * len(lines)):  # A daemon asks again while other lines have their turns.
            [claimed], _ = self._perform(claims.claim(_DAEMON, 0, [request]))
            if claimed.jobs or not max_running or not claimed.has_rivals:
                break
            self._sql("update queued.limit_turn set offered_at = offered_at - interval '1 s'")
        seen = {}
        for n, payload in enumerate(claimed.jobs.payloads):
            job = claimed.jobs.record(n, _MAX_ATTEMPTS)
            self._running[job.id] = claimed.token, job
            seen[job.id] = {
                "payload": json.loads(payload),
                "attempt": job.attempt,
                "run_at": round((job.run_at - time.time()) / 3600),
                "has_steps": job.has_steps,
                "results": [(int(k), v) for k, v in json.loads(job.parents or "{}").items()],
                "failed_parents": job.failed_parents or [],
            }
        return seen

    def end_attempt(self, job_id, how, delay=0, waits_for=None):
        token, job = self._running.pop(job_id)
        if how == "complete":
            return self.complete(job_id, token)
        kind = attempts.Kind.FAILED if how in ("fail", "give up") else attempts.Kind.WAITING
        outcome = attempts.Outcome(kind, retry=how == "fail", delay_s=delay * 3600)
        outcome = outcome._replace(waits_for=waits_for) if how == "suspend" else outcome
        outcome = outcome._replace(pause=True) if how == "wait and pause" else outcome
        rules = attempts.lifecycle.Rules(job.attempt, job.max_attempts, False, False)
        result = attempts.AttemptResult.of(job_id, token, rules, outcome, 1)
        assert self._perform(attempts.record([result]))[job_id] not in ("busy", "refused")

    def complete(self, job_id, token):
        done = attempts.Completions(token, [job_id], [1], [str(job_id)])
        assert self._perform(attempts.complete([done])).all_stored

    def retry_many(self, ids):
        """As `queued retry` does with filters."""
        from queued.store.queue.retries import retry_many  # Earlier releases do not have it.

        return [each.retried_as for each in self._perform(retry_many(ids, None, [0] * len(ids)))]

    def set_paused(self, name, is_paused):
        self._perform((pauses.pause if is_paused else pauses.resume)(name, _kind_of(name)))

    def pause_for(self, name, hours):
        self._perform(pauses.pause(name, _kind_of(name), duration=hours * HOUR))

    def purge(self, ids):
        self._perform(bulk.purge(ids))

    def expire(self, state, hours):
        self._perform(maintenance.expire(queued.State(state), hours * HOUR, 0, 1000))

    def leftovers(self):
        """The tables that still have rows."""
        return [t for t in self.bookkeeping if self._sql(f"select from queued.{t}").rowcount]


def _kind_of(name):
    if name == LIMIT:
        return pauses.Kind.LIMIT
    return pauses.Kind.HANDLER if name in HANDLERS else pauses.Kind.TENANT


def _as_text(new_jobs):
    from queued.model.new_job import grouped  # Earlier releases do not have these.
    from queued.model.options import as_text

    return grouped(new_jobs, as_text, "new_jobs")
