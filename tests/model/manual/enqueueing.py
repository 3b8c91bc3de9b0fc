"""The rules of enqueueing: keys, debouncing and open transactions."""

from dataclasses import dataclass, field
from math import inf
from operator import attrgetter

from tests.model.job import REFUSED


@dataclass
class Transaction:
    """What an open transaction will do at its commit, and what it holds until then."""

    new_jobs: list = field(default_factory=list)
    updates: list = field(default_factory=list)  # a waiting job, and the enqueue that it takes
    deferred: dict = field(default_factory=dict)  # the same, from others who met its lock
    held: set = field(default_factory=set)  # pending jobs that cannot start or end
    keys: set = field(default_factory=set)
    signals: list = field(default_factory=list)
    cancelled: list = field(default_factory=list)


class Enqueueing:
    def enqueue(self, new, new_id, *, in_transaction=False, caller=None):
        if self._names_a_missing_job(new):
            return REFUSED
        new.id = new.latest_id = new_id
        new.after = list(dict.fromkeys(new.after))
        new.version, new.created_at = next(self._numbers), self.now
        new.expires_at, new.deadline = self.now + new.expires, self.now + new.max_delay
        new.run_at = new.due_at = min(self.now + new.delay, new.deadline)
        new.unique_until = self.now + new.unique_for
        other = self._taker(new, caller)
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
        if not other and caller and caller.cancels_group and new.group_key == caller.group_key:
            self.cancel(new)
        return (other or new).id

    def _names_a_missing_job(self, new):
        named = [self.jobs[parent] for parent in new.after] + self.parents(new)
        return any(
            job.state == "deleted" or (new.is_confined and job.owner != new.owner) for job in named
        )

    def _taker(self, new, caller):
        """The job that takes this enqueue through its key, if any."""
        return self.waiting_job(new) if new.debounce_key else self._stand_in(new, caller)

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
        self.signals += ended.signals if commits else []
        for job in ended.cancelled if commits else ():
            self.cancel(job)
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
            ours, theirs = (sorted(p.id for p in self.parents(each)) for each in (new, job))
            is_alike = (ours, new.run_if) == (theirs, job.run_if)
            if not is_retry:
                return not new.after or is_alike or self.key_lasts(job)
            is_repeat = self.key_lasts(job) and job.payload == new.payload
            return not (new.after or job.after) or (is_repeat and (is_alike or not job.is_live))

        willing = [j for j in self.with_key(new.key) if j.state != "cancel_requested"]
        keeper = self._keepers.get(new.key)
        if keeper and keeper.state == "completed" and self.key_lasts(keeper):
            is_successor = keeper.id < new.id if is_retry else caller and caller.key == new.key
            willing = willing if is_successor else [keeper, *willing]
        return next((job for job in reversed(willing) if job is not caller and fits(job)), None)

    def key_lasts(self, job):
        return job.unique_until > self.now

    def _keep_key(self, completed):
        """Of the completed jobs of a key, the one whose unique_for ends last keeps it."""
        jobs = [completed, self._keepers.get(completed.key, completed)]
        kept = [job for job in jobs if job.state == "completed"]
        self._keepers[completed.key] = max(kept, key=attrgetter("unique_until", "age"))

    # Debouncing

    def _replaceable(self, key):
        jobs = [job for job in self.with_key(key) if job.state == "pending" and not job.has_steps]
        return sorted(jobs, key=attrgetter("age"), reverse=True)

    def waiting_job(self, new):
        return next((job for job in self._replaceable(new.key) if not job.has_started), None)

    def _newest(self, key):
        last_run = self._last_runs.get(key)
        runs = [last_run] if last_run and last_run.state != "deleted" else []
        return max(self.with_key(key) + runs, key=attrgetter("age"), default=None)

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
