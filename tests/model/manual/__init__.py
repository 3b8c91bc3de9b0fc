"""The manual's rules as a program. It shares no code with queued.

A method for each thing that a user or a handler can do returns the answer that the manual promises.
`settle` then does what daemons owe. Ids are the one thing that the model takes from the real queue.
"""

from itertools import count

from tests.model.manual.deleting import Deleting
from tests.model.manual.enqueueing import Enqueueing, Transaction
from tests.model.manual.retrying import Retrying
from tests.model.manual.running import Running
from tests.model.manual.workflows import Workflows


class Model(Enqueueing, Running, Workflows, Retrying, Deleting):
    def __init__(self, id_of_retry):
        self._id_of_retry = id_of_retry
        self._numbers = count(1)
        self._last_runs = {}  # by debounce key
        self._keepers = {}  # by unique key
        self.jobs = {}
        self.now = 0
        self.signals = []
        self.pause_ends = {}  # by handler, tenant or limit
        self.max_running = None  # of the limit that all handlers share, if there is one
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

    # What daemons owe

    def settle(self):
        while self._bring_one_back() or self._retry_children():
            pass
        for job in self.kept("pending"):
            if self._has_expired(job) and job not in self.open.held:
                self._finish(job, "cancelled")
        for key in {job.key for job in self.live() if job.debounce_key}:
            self._keep_newest(key)
        while doomed := [job for job in self.kept("pending") if self._is_doomed(job)]:
            doomed[0].may_come_back = self.verdict(doomed[0]) == "parent failed"
            self._finish(doomed[0], "cancelled")
        for job in self.kept():
            for given in (*job.after, *self.child_ids(job)):
                self.latest(given).may_jump_line |= given != self.latest(given).id
        self._wake_suspended()

    def _bring_one_back(self):
        job = next(filter(self._comes_back, self.kept("cancelled")), None)
        return job and self.retry(job)

    def _comes_back(self, job):
        # It may have to wait for an open transaction that has enqueued its key.
        key_is_held = job.key in self.open.keys and not self._id_of_retry(job.id)
        is_owed = job.may_come_back and not job.retried_as and self.verdict(job) != "parent failed"
        return is_owed and not key_is_held

    def _is_doomed(self, job):
        is_asked = not job.has_started and job not in self.open.held
        return is_asked and self.verdict(job) in ("parent failed", "not needed")
