"""The manual's rules as a program. It shares no code with queued.

A method for each thing that a user or a handler can do returns the answer that the manual promises.
`settle` then does what daemons owe. Ids are the one thing that the model takes from the real queue.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from math import inf

from tests.model.job import UNSUCCESSFUL

REFUSED = "refused"


@dataclass
class Transaction:
    """What an open transaction will do at its commit, and what it holds until then."""

    new_jobs: list = field(default_factory=list)
    updates: list = field(default_factory=list)  # a waiting job, and the enqueue that it takes
    deferred: dict = field(default_factory=dict)  # the same, from others who met its lock
    held: set = field(default_factory=set)  # pending jobs that cannot start or end
    keys: set = field(default_factory=set)


class Model:
    def __init__(self, id_of_retry):
        self._id_of_retry = id_of_retry
        self._numbers = count(1)
        self._last_runs = {}  # by debounce key
        self.jobs = {}
        self.now = 0
        self.paused = set()
        self.open = Transaction()

    def kept(self, *states):
        jobs = (self.jobs[job_id] for job_id in sorted(self.jobs))
        return [j for j in jobs if j.state != "deleted" and (not states or j.state in states)]

    def live(self):
        return [job for job in self.kept() if job.is_live]

    # One identity across retries and replacements

    def latest(self, job_id):
        return self.jobs[self.jobs[job_id].latest_id]

    def parents(self, job):
        return [self.latest(parent) for parent in job.after]

    def _supersede(self, old, new, is_merged):
        old.is_merged, former = is_merged, old.latest_id
        for job in self.jobs.values():
            if job.latest_id == former:
                job.latest_id = new.id

    def verdict(self, job):
        """What `run_if` says: "wait", "start", "parent failed" or "not needed"."""
        parents = self.parents(job)
        has_failure = any(not each.is_live and each.state != "completed" for each in parents)
        if job.run_if == "all_completed" and has_failure:
            return "parent failed"
        if any(each.is_live for each in parents):
            return "wait"
        return "not needed" if job.run_if == "any_failed" and not has_failure else "start"

    # Enqueueing

    def enqueue(self, new, new_id, *, in_transaction=False, caller=None):
        named = [self.jobs[parent] for parent in new.after] + self.parents(new)
        if any(j.state == "deleted" or (new.is_confined and j.owner != new.owner) for j in named):
            return REFUSED
        new.id = new.latest_id = new_id
        new.after = list(dict.fromkeys(new.after))
        new.version, new.created_at = next(self._numbers), self.now
        new.expires_at, new.deadline = self.now + new.expires, self.now + new.max_delay
        new.run_at = new.due_at = min(self.now + new.delay, new.deadline)
        other = self.waiting_job(new) if new.debounce_key else self._stand_in(new, caller)
        if not other and new_id in self.jobs:
            return "a new job"
        if in_transaction:
            self._hold(new, other)
        elif not other:
            self._store(new)
        elif new.debounce_key and other in self.open.held:
            self.open.deferred[other] = new
        elif new.debounce_key:
            self._update(other, new)
        return (other or new).id

    def _hold(self, new, other):
        if new.key:
            self.open.keys.add(new.key)
        if not other:
            self.open.new_jobs.append(new)
            self.open.held.update(self._replaceable(new.key) if new.debounce_key else ())
        elif other.state == "pending":
            self.open.held.add(other)
            self.open.updates += [(other, new)] if new.debounce_key else []

    def end_transaction(self, commits):
        ended, self.open = self.open, Transaction()
        for job in ended.new_jobs if commits else ():
            self._store(job)
        for waiting, new in [*(ended.updates if commits else ()), *ended.deferred.items()]:
            self._update(waiting, new)

    def _store(self, job):
        job.commit = next(self._numbers)
        self.jobs[job.id] = job

    def with_key(self, key):
        """The jobs of a key that may still run."""
        return [j for j in self.live() if key and j.key == key and not self._has_expired(j)]

    def _stand_in(self, new, caller=None, *, is_retry=False):
        def fits(job):
            if is_retry:
                return not new.after and not job.after
            ours, theirs = (sorted(p.id for p in self.parents(each)) for each in (new, job))
            return not new.after or (ours, new.run_if) == (theirs, job.run_if)

        willing = [j for j in self.with_key(new.key) if j.state != "cancel_requested"]
        return next((job for job in reversed(willing) if job is not caller and fits(job)), None)

    # Debouncing

    def _replaceable(self, key):
        jobs = [job for job in self.with_key(key) if job.state == "pending" and not job.has_steps]
        return sorted(jobs, key=_age, reverse=True)

    def waiting_job(self, new):
        return next((job for job in self._replaceable(new.key) if not job.has_started), None)

    def _newest(self, key):
        last_run = self._last_runs.get(key)
        runs = [last_run] if last_run and last_run.state != "deleted" else []
        return max(self.with_key(key) + runs, key=_age, default=None)

    def _update(self, job, new):
        job.payload, job.version, job.expires_at = new.payload, new.version, new.expires_at
        job.deadline = min(job.deadline, job.created_at + new.max_delay)
        job.run_at = job.due_at = min(new.created_at + new.delay, job.deadline)

    def _keep_newest(self, key):
        jobs = self._replaceable(key)
        if not jobs or self.open.held.intersection(jobs):
            return
        first, newest = jobs[0], self._newest(key)
        first.payload, first.version = newest.payload, newest.version
        for older in jobs[1:]:
            limit = inf if older.has_started else older.deadline
            for time in ("deadline", "run_at", "due_at"):
                setattr(first, time, min(getattr(first, time), limit))
            self._finish(older, "cancelled")
            self._supersede(older, first, is_merged=True)

    # Running

    def obstacle(self, job):
        """Why the job must not start now, if it must not."""
        others = [other for other in self.live() if other is not job]
        in_line = [other for other in others if job.line and other.line == job.line]
        with_key = [other for other in others if job.key and other.key == job.key]
        obstacles = {
            f"it is {job.state}": job.state != "pending",
            "it is not due": job.due_at > self.now,
            "it is paused": self.paused & {job.name, job.tenant or job.owner},
            "a transaction holds it": job in self.open.held,
            "it waits for a parent": not job.has_started and self.verdict(job) != "start",
            "its key is in use": any(other.state != "pending" for other in with_key),
            "it is not its turn": any(o.has_started or _is_ahead(o, job) for o in in_line),
        }
        return next((words for words, applies in obstacles.items() if applies), None)

    def must_start(self):
        """The jobs that a free slot has to take. The manual leaves some orders open."""

        def has_rival(job):
            return any(
                (job.key and other.key == job.key and self.verdict(other) == "start")
                or (job.key and other.key == job.key and other.has_started)
                or (job.line and other.line == job.line and not _is_ahead(job, other))
                for other in self.live()
                if other is not job
            )

        return [j for j in self.kept("pending") if not self.obstacle(j) and not has_rival(j)]

    def start(self, job):
        """Returns what the handler sees. A job's result is its id."""
        job.state, job.has_started, job.attempts = "running", True, job.attempts + 1
        parents = dict(zip(job.after, self.parents(job), strict=True))
        results = {given: each.id for given, each in parents.items() if each.state == "completed"}
        return {
            "payload": job.payload,
            "attempt": job.attempts,
            "run_at": job.run_at,
            "has_steps": job.has_steps,
            "results": list(results.items()),
            "failed_parents": [given for given in parents if given not in results],
        }

    def end_attempt(self, job, how, delay):
        job.attempts -= how == "wait"
        if how == "complete":
            self._finish(job, "completed")
        elif how == "give up" or (how == "fail" and job.attempts >= job.max_attempts):
            self._finish(job, "failed")
        elif job.state == "cancel_requested":
            self._finish(job, "cancelled")
        else:
            job.state, job.due_at = "pending", self.now + delay

    def _finish(self, job, state):
        job.state, job.finished_at = state, self.now
        if job.debounce_key and state != "cancelled":
            last = self._last_runs.get(job.key, job)
            self._last_runs[job.key] = job if last.state == "deleted" else max(last, job, key=_age)

    def _has_expired(self, job):
        return job.state == "pending" and job.expires_at <= self.now

    # Cancelling and retrying

    def cancel(self, job):
        if job.state == "pending":
            self._finish(job, "cancelled")
        elif job.state == "running":
            job.state = "cancel_requested"

    def retry(self, job, *, fresh=False):
        if job.state not in UNSUCCESSFUL:
            return REFUSED
        if job.retried_as:
            return job.retried_as
        own = job if self.latest(job.id).state == "deleted" else self.latest(job.id)
        new = own
        if own.debounce_key and own.state in UNSUCCESSFUL and (newest := self._newest(own.key)):
            newest = self.latest(newest.id)
            new = newest if newest.state != "deleted" and newest.version >= own.version else own
        if new.state in UNSUCCESSFUL and not (new := self._run_again(new, fresh)):
            return REFUSED
        if self.latest(own.id) is not new:
            self._supersede(own, new, is_merged=True)
            own.retried_as = new.id
        job.retried_as = new.id
        return new.id

    def _run_again(self, old, fresh):
        other = old.unique_key and self._stand_in(old, is_retry=True)
        if self.verdict(old) == "parent failed" or (other and other.payload != old.payload):
            return None
        new = other or self._copy(old, fresh)
        self._supersede(old, new, is_merged=bool(other))
        old.retried_as = new.id
        if fresh and not other:
            for own in map(self.latest, old.enqueued_in_steps):
                if new in self.parents(own):
                    own.may_come_back = False
                    if own.state == "pending" and not own.has_started:
                        self.cancel(own)
        return new

    def _copy(self, old, fresh):
        new = replace(old, state="pending", attempts=0, has_started=False, created_at=self.now)
        new.id = new.latest_id = self._id_of_retry(old.id) or -old.id  # if the queue has none
        new.may_come_back = new.may_jump_line = new.is_merged = False
        new.deadline, new.retried_as = inf, None
        if not old.may_come_back:
            new.due_at = self.now
            new.expires_at = inf if old.expires_at <= self.now else old.expires_at
        new.has_steps, new.enqueued_in_steps = False, ()
        self._store(new)
        if new.debounce_key:
            self._keep_newest(new.key)
        if not fresh:
            new.has_steps, new.enqueued_in_steps = old.has_steps, old.enqueued_in_steps
        return new

    # Groups

    def members(self, key, owner):
        jobs = [job for job in self.kept() if job.group_key == key]
        return [job for job in jobs if (job.owner == owner if owner else not job.is_confined)]

    def counts(self, key, owner):
        once = [j for j in self.members(key, owner) if j.is_merged or j.latest_id == j.id]
        states = Counter(self.latest(job.id).state for job in once)
        return {state: jobs for state, jobs in states.items() if state != "deleted"}

    # What daemons owe

    def settle(self):
        while returning := [job for job in self.kept("cancelled") if self._comes_back(job)]:
            self.retry(returning[0])
        for job in self.kept("pending"):
            if self._has_expired(job) and job not in self.open.held:
                self._finish(job, "cancelled")
        for key in {job.key for job in self.live() if job.debounce_key}:
            self._keep_newest(key)
        while doomed := [job for job in self.kept("pending") if self._is_doomed(job)]:
            doomed[0].may_come_back = self.verdict(doomed[0]) == "parent failed"
            self._finish(doomed[0], "cancelled")
        for job in self.kept():
            for given, parent in zip(job.after, self.parents(job), strict=True):
                parent.may_jump_line |= given != parent.id

    def _comes_back(self, job):
        # It may have to wait for an open transaction that has enqueued its key.
        key_is_held = job.key in self.open.keys and not self._id_of_retry(job.id)
        is_owed = job.may_come_back and not job.retried_as and self.verdict(job) != "parent failed"
        return is_owed and not key_is_held

    def _is_doomed(self, job):
        is_asked = not job.has_started and job not in self.open.held
        return is_asked and self.verdict(job) in ("parent failed", "not needed")

    # Deleting

    def dependants(self, job):
        jobs = self.kept() + self.open.new_jobs
        return [each for each in jobs if job.id in each.after or job in self.parents(each)]

    def may_purge(self, job):
        return not job.is_live and not any(each.is_live for each in self.dependants(job))

    def has_outlived(self, job, kept):
        """Whether retention deletes the job."""
        if job.finished_at > self.now - kept or not self.may_purge(job):
            return False
        if job.state == "completed":
            return not any(
                d.state in UNSUCCESSFUL and not d.retried_as for d in self.dependants(job)
            )
        may_return = job.may_come_back and not job.retried_as
        return not may_return or any(each.state == "deleted" for each in self.parents(job))


def _age(job):
    return job.version, job.id


def _is_ahead(one, other):
    """Whether the manual says that `one` has its turn in their serial line before `other`."""
    return one.id < other.id and one.commit < other.commit and not other.may_jump_line
