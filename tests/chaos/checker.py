"""Tests each promise against the producers' ledger, the handlers' traces and the final tables.

It uses none of queued's code, and never asks a daemon what happened.
"""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import psycopg

from tests.chaos.flow_checks import check_steps, check_trees

PROMISES = {
    1: "Accepted means stored",
    2: "No job is lost or stranded",
    3: "A job never runs in two places at once",
    4: "At most once on request",
    5: "Attempts are honest",
    6: "One job cannot take down another, nor the daemon",
    7: "Final is final",
    "steps": "No stored step runs again, and no step enqueues twice or loses an enqueue",
    "workflows": "No child is enqueued twice, and the results of children and signals stand",
    "on_failure": "Each final failure has exactly one on_failure job",
    "order": "Keys, limits, parents, delays, expiry and schedules hold",
}
_INTERRUPTIONS = {"crashed", "abandoned", "interrupted", "stopped"}
_FINAL = {"completed", "failed", "cancelled"}
_THREAD_TIMEOUT_S = 0.2
_START_MARGIN_S = 0.25  # from a worker's last look at the clock to the handler's first note
PAUSED_TENANT = "paused"
# Each handler's rate limit: its name, its starts a second, and whether it is per tenant.
_RATES = {
    "rated": ("rated", 20, False),
    "rated_each": ("rated_each", 3, True),
    "shared": ("api", 15, False),
    "shared_async": ("api", 15, False),
}
_WITH_ON_FAILURE = {"blocking", "once"}
_NEIGHBOURS = {"neighbour", "neighbour_once"}


class Row(NamedTuple):
    id: int
    name: str
    state: str
    n: int | None
    act: str | None
    attempts: int
    max_attempts: int | None
    result: object
    run_at: float
    finished_at: float | None
    retry_of: int | None
    serial_key: str | None
    after: list[int] | None
    tenant: str | None
    tenant_sent: str | None
    history: list[dict] | None  # None where all there is to tell is one completed attempt
    debounce_key: str | None = None
    expires_at: float | None = None
    run_if: str | None = None
    reports: int | None = None  # for an on_failure job, the failed job that its payload names
    followed_by: int | None = None  # its retry, or the job that replaced it or was merged with it
    path: str | None = None  # its place in a tree of workflows
    parent_id: int | None = None
    timeout: float | None = None  # of its wait for a signal


class Note(NamedTuple):
    event: str
    attempt: int
    run: str
    at: float

    @property
    def pids(self):
        """The daemon and the worker of a Python handler's run."""
        daemon, worker, _ = map(int, self.run.split("-"))
        return daemon, worker


class Disruption(NamedTuple):
    """A time in which jobs may be stopped through no fault of queued's."""

    pid: int | None  # the worker or daemon that it affects, or None for all
    began: float
    ended: float


def read_rows(dsn):
    with psycopg.connect(dsn) as connection, connection.cursor("jobs") as cursor:
        cursor.itersize = 20_000
        cursor.execute(
            "select id, name, state::text, (payload ->> 'n')::bigint, payload ->> 'act', attempts,"
            " max_attempts, result, date_part('epoch', run_at), date_part('epoch', finished_at),"
            " retry_of, serial_key, after, tenant, payload ->> 'tenant',"
            " case when state <> 'completed' or id in (select job_id from queued.attempt)"
            " then history end, debounce_key, date_part('epoch', expires_at), run_if,"
            " (payload ->> 'job_id')::bigint,"
            " coalesce(retried_as, substring(message from '^Job (\\d+) replaced')::bigint),"
            " payload ->> 'path', parent_id, (payload ->> 'timeout')::float8"
            " from queued.jobs"
        )
        return [Row(*row) for row in cursor]


def read_notes(path):
    notes = defaultdict(list)
    with path.open() as lines:
        for event, job_id, attempt, run, at in map(str.split, lines):
            notes[int(job_id)].append(Note(event, int(attempt), run, float(at)))
    return notes


def check(ledger, rows, notes, disruptions):
    """Yields each promise that was broken, with the evidence."""
    jobs = {row.id: row for row in rows}
    if len(jobs) < len(rows):
        yield 7, "A job is both live and final."
    yield from _check_ledger(ledger, jobs)
    for job_id in notes.keys() - jobs.keys():
        yield 2, f"Job {job_id} ran, and is in no table."
    for job in rows:
        own = notes.get(job.id, [])
        for promise, problem in _check_job(job, own, ledger, jobs):
            yield promise, f"Job {job.id} {problem}: {job} {own}"
    yield from check_steps(rows, notes)
    yield from check_trees(rows, notes, ledger)
    yield from _check_on_failure(rows)
    yield from _check_retried_dependants(rows, jobs, ledger)
    yield from _check_lines(rows, notes)
    yield from _check_debounce(rows, notes, ledger)
    yield from _check_expiry(rows, notes, disruptions)
    yield from _check_rates(rows, notes)
    yield from _check_neighbours(rows, notes, ledger, disruptions)


def _check_ledger(ledger, jobs):
    for n, job_id in ledger.accepted.items():
        if job_id not in jobs or jobs[job_id].n != n:
            yield 1, f"Job {job_id} was accepted, and is not stored."
    for job_id in ledger.shared - jobs.keys():
        yield 1, f"Job {job_id} was returned by an enqueue, and is not stored."
    originals = (job for job in jobs.values() if not job.retry_of and not job.debounce_key)
    stored = Counter(job.n for job in originals if job.n is not None)
    for n, count in stored.items():
        if count > (n not in ledger.refused):
            yield 1, f"Payload {n} is stored {count} times. Refused: {n in ledger.refused}."
    for job_id, state in ledger.seen_final.items():
        if job_id not in jobs or jobs[job_id].state != state:
            yield 7, f"Job {job_id} was {state} once, and is no longer."
    for job_id, count in Counter(job.retry_of for job in jobs.values()).items():
        if job_id and count > 1:
            yield 7, f"Job {job_id} was retried {count} times."


def _check_job(job, notes, ledger, jobs):
    starts = [note for note in notes if note.event == "start"]
    events = [note.event for note in notes]
    history = job.history or []
    parents = _parents(job, jobs)
    at_most_once = job.name in ("once", "neighbour_once", "resident_once") or job.max_attempts == 1

    if job.tenant != job.tenant_sent:
        yield 1, "is stored with another tenant than it was sent with"
    if job.tenant == PAUSED_TENANT:
        if notes or (job.state, job.attempts) != ("pending", 0):
            yield "order", "did not wait for the end of its tenant's pause"
        return
    if job.name == "unserved":
        if (job.state, job.attempts) != ("pending", 0):
            yield 2, "did not wait for a daemon that knows it"
        return
    if job.state not in _FINAL:
        # The schedule's last slot may have come just as the daemons stopped.
        if job.name != "tick" or job.id < max(j.id for j in jobs.values() if j.name == "tick"):
            yield 2, "is stranded"
        return
    if job.state == "completed":
        if not any(note.event == "end" and note.run == job.result for note in notes):
            yield 2, "is completed, and no run ended with its result"
        elif job.result != starts[-1].run:
            yield 3, "took the outcome of a run that had lost it"
    is_unmet = {
        "all_completed": any(_has_failed(parent, job.finished_at) for parent in parents),
        "any_failed": all(parent[-1].state == "completed" for parent in parents),
    }.get(job.run_if)
    has_expired = job.expires_at is not None and job.finished_at >= job.expires_at
    is_asked = (
        job.id in ledger.cancelled or (job.path or "").split(".")[0] in ledger.cancelled_trees
    )
    has_cause = is_asked or is_unmet or has_expired or job.debounce_key
    if job.state == "cancelled" and not has_cause:  # _check_debounce judges those with a key.
        yield 2, "was cancelled unasked"
    if "overlap" in events:
        yield 3, "started while it was running"
    if job.name == "in_thread" and notes and notes[-1].at > job.finished_at:
        yield 3, "was released while its thread was running"
    if at_most_once and len(starts) > 1:
        yield 4, f"started {len(starts)} times"

    yield from _check_attempts(job, notes)
    is_bad_alert = job.reports is not None and job.reports % 3 == 0
    has_no_retry = job.act in ("raise", "unstorable", "strict", "garbage")
    may_fail = at_most_once or has_no_retry or is_bad_alert
    if job.state == "failed" and not may_fail and job.attempts < job.max_attempts:
        yield 5, "failed with attempts left"

    if job.act is None and not is_bad_alert:
        for attempt in history:
            crash = attempt["outcome"] == "crashed" and "SIGKILL" not in attempt["error"]
            if crash or attempt["outcome"] in ("failed", "timeout", "memory_limit"):
                yield 6, "was blamed for what another job did"
    if starts and starts[-1].at > job.finished_at:
        yield 7, "started after it was final"

    if "crowded" in events:
        yield "order", "ran beside another with its key, or over a limit on running jobs"
    if starts and job.history is None and starts[0].at < job.run_at:
        yield "order", "started before its time"
    if starts and not _is_met(job.run_if, parents, starts[0].at):
        yield "order", "started before its parents had met its run_if"


def _check_attempts(job, notes):
    history = job.history or []
    if job.path or any(":" in note.event for note in notes):  # Its only waits are suspensions.
        waits = [n for n, attempt in enumerate(history) if attempt["outcome"] == "waiting"]
        if waits:  # Its attempts count from the last one.
            since = datetime.fromisoformat(history[waits[-1]]["finished_at"]).timestamp()
            history, notes = history[waits[-1] + 1 :], [note for note in notes if note.at > since]
        if waits and not history and job.state == "cancelled":
            return  # A cancellation may have taken the place of that suspension.
    events = Counter(note.event for note in notes)
    outcomes = Counter(attempt["outcome"] for attempt in history)
    free = events["wait"] + outcomes["stopped"] + min(outcomes["interrupted"], 1)
    unseen = sum(outcomes[each] for each in (*_INTERRUPTIONS, "timeout", "cancelled"))
    if job.attempts > (job.max_attempts or 0) or events["start"] > job.attempts + free:
        yield 5, "started more often than it was charged for, or than it may"
    if job.attempts > events["start"] - outcomes["waiting"] + unseen:
        yield 5, "was charged for a wait, or for an attempt that never was"


def _parents(job, jobs):
    """For each id in `after`, that job and the ones that took over from it, in order."""

    def with_followers(job_id):
        each = jobs.get(job_id)
        return [each, *with_followers(each.followed_by)] if each else []

    return [with_followers(parent) for parent in job.after or () if parent in jobs]


def _ended(parent, at):
    """The states in which a parent's jobs had ended by then. A replacement is not an end."""
    return {
        job.state
        for job in parent
        if job.finished_at and job.finished_at <= at and not (job.debounce_key and job.followed_by)
    }


def _has_failed(parent, at):
    return bool(_ended(parent, at) - {"completed"})


def _is_met(run_if, parents, at):
    """A job that tolerates failures may have been claimed just before a parent was retried."""
    if run_if == "all_completed":
        return all("completed" in _ended(parent, at) for parent in parents)
    has_failure = any(_has_failed(parent, at) for parent in parents)
    return all(_ended(parent, at) for parent in parents) and (run_if != "any_failed" or has_failure)


def _starts(jobs, notes):
    return [note for job in jobs for note in notes.get(job.id, ()) if note.event == "start"]


def _check_on_failure(rows):
    found = Counter(job.reports for job in rows if job.name == "alert" and not job.retry_of)
    failed = {job.id for job in rows if job.state == "failed" and job.name in _WITH_ON_FAILURE}
    for job_id in failed | found.keys():
        if found[job_id] != (wanted := int(job_id in failed)):
            yield "on_failure", f"Job {job_id} has {found[job_id]} on_failure jobs, not {wanted}."


def _check_retried_dependants(rows, jobs, ledger):
    """No job stays cancelled once the latest jobs of all its parents have completed."""
    for job in rows:
        if job.run_if != "all_completed" or job.id in ledger.cancelled or job.followed_by:
            continue
        latest = (parent[-1] for parent in _parents(job, jobs))
        if job.state == "cancelled" and all(each.state == "completed" for each in latest):
            yield "order", f"Job {job.id} was not retried with its parents."


def _check_debounce(rows, notes, ledger):
    by_key = defaultdict(list)
    for job in rows:
        if job.debounce_key:
            by_key[job.debounce_key].append(job)
            if job.n in ledger.refused:
                yield 1, f"Job {job.id} has payload {job.n}, which was rolled back."
    for key, jobs in by_key.items():
        newest = max(jobs, key=lambda job: (job.n, job.state != "cancelled"))
        if newest.state == "cancelled":
            yield 2, f"Job {newest.id} was cancelled, with the newest payload of the key {key}."
    for key, n, at in ledger.debounced:
        newer = [job for job in by_key[key] if job.n >= n]
        # Faults can use up all of a job's attempts before its handler is called.
        if not any(note.at > at for note in _starts(newer, notes)) and not any(
            job.state == "failed" and job.finished_at > at for job in newer
        ):
            yield "order", f"No run of the debounce key {key} followed the commit of payload {n}."


def _check_expiry(rows, notes, disruptions):
    for job in rows:
        for start in _starts([job], notes) if job.expires_at else ():
            # A process can be frozen between its look at the clock and its note.
            was_frozen = any(
                each.pid in start.pids and each.began <= job.expires_at <= each.ended
                for each in disruptions
            )
            if start.at > job.expires_at + _START_MARGIN_S and not was_frozen:
                yield "order", f"Job {job.id} started after it had expired: {job} {start}"


def _check_neighbours(rows, notes, ledger, disruptions):
    """A healthy async job completes at its first attempt, unless a fault or a crash explains it."""
    crashes = _starts((job for job in rows if job.act == "crash"), notes)
    causes = disruptions + [
        Disruption(note.pids[1], note.at, note.at + 1) for note in crashes if note.attempt == 1
    ]
    for job in rows:
        if job.name not in _NEIGHBOURS or job.id in ledger.cancelled:
            continue
        for attempt in job.history or ():
            # On a busy machine a daemon can lose its lease with no fault, and abandon its jobs.
            if attempt["outcome"] in ("completed", "abandoned", "running"):
                continue
            began, ended = (
                datetime.fromisoformat(attempt[key]).timestamp()
                for key in ("started_at", "finished_at")
            )
            # An attempt that left no trace may have been in any process.
            runs = [note for note in _starts([job], notes) if began <= note.at <= ended]
            if not any(
                cause.began <= ended
                and began <= cause.ended
                and (cause.pid is None or not runs or any(cause.pid in run.pids for run in runs))
                for cause in causes
            ):
                yield 6, f"Job {job.id} was stopped with no fault to explain it: {job} {runs}"


def count_neighbours_of_threads(rows, notes):
    """Counts the healthy runs that ended well although a job timed out in a thread beside them."""
    threads = defaultdict(list)
    for note in _starts((job for job in rows if job.name == "in_thread"), notes):
        threads[note.pids].append(note.at)
    count = 0
    for job in rows:
        if job.name in _NEIGHBOURS:
            for start, end in pairwise(notes.get(job.id, ())):
                if end.event == "end":
                    timeouts = (at + _THREAD_TIMEOUT_S for at in threads[start.pids])
                    count += any(start.at < at < end.at for at in timeouts)
    return count


def _check_rates(rows, notes):
    jobs_of = defaultdict(list)
    for job in rows:
        if job.name in _RATES:
            limit, rate, is_per_tenant = _RATES[job.name]
            jobs_of[f"{limit} for {job.tenant}" if is_per_tenant else limit, rate].append(job)
    for (limit, rate), jobs in jobs_of.items():
        starts = sorted(note.at for note in _starts(jobs, notes))
        for first, last in zip(starts, starts[rate:], strict=False):
            if last - first < 1:
                yield "order", f"The limit {limit} was over its rate from {first} to {last}."


def _check_lines(rows, notes):
    lines = defaultdict(list)
    for job in rows:
        # A retry joins the end of its line, or takes an earlier place if a job waits for it.
        if job.serial_key and not job.retry_of:
            lines[job.serial_key] += [(note.at, job.id) for note in notes.get(job.id, ())]
    for key, line in lines.items():
        for (_, earlier), (_, later) in pairwise(sorted(line)):
            if later < earlier:
                yield "order", f"Job {earlier} ran ahead of job {later}, with the key {key}."
    for slot, count in Counter(job.run_at for job in rows if job.name == "tick").items():
        if count > 1:
            yield "order", f"The slot at {slot} has {count} jobs."
