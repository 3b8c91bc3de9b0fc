"""The rules of sleeps, signals and children."""

from dataclasses import replace
from math import inf
from typing import NamedTuple

from tests.model.job import REFUSED, UNSUCCESSFUL, Step
from tests.model.manual.running import is_ahead


class Signal(NamedTuple):
    job_id: int
    name: str
    data: object
    sent_at: int


class Workflows:
    def sleep(self, job, name, hours):
        """Returns whether the sleep is over."""
        is_over = job.steps.setdefault(name, Step(self.now + hours)).wake_at <= self.now
        job.waits_for = None if is_over else name
        return is_over

    # Signals

    def first_signal(self, job, name, signals=None):
        signals = self.signals if signals is None else signals
        own = [s for s in signals if s.name == name and self.latest(s.job_id) is job]
        return min(own, key=lambda signal: signal.data, default=None)  # The data counts upwards.

    def signal(self, job, name, data, *, in_transaction):
        latest = self.latest(job.id)
        if latest.state in ("completed", "cancelled", "deleted"):
            return REFUSED
        if self.first_signal(latest, name, self.signals + self.open.signals * in_transaction):
            return False
        signals = self.open.signals if in_transaction else self.signals
        signals.append(Signal(latest.id, name, data, self.now))
        return True

    def wait_signal(self, job, name, hours):
        step = job.steps.setdefault(name, Step(self.now + (hours or inf), is_signal=True))
        signal = self.first_signal(job, name)
        if step.result is None and signal and signal.sent_at < step.wake_at:
            step.result = signal.data
        elif step.result is None and step.wake_at <= self.now:
            step.result = "timeout"
        job.waits_for = name if step.result is None else None
        return step.result

    # Children

    def child_ids(self, job):
        return [child for step in job.steps.values() for child in step.children]

    def callers(self, job):
        def names(child):
            return job.id in (child, self.jobs[child].latest_id)

        return [each for each in self.kept() if any(map(names, self.child_ids(each)))]

    def tree(self, job):
        """The unfinished jobs that cancelling this one reaches."""
        found = [job] if job.is_live else []
        for parent in found:
            for child in map(self.latest, self.child_ids(parent)):
                is_own = child.parent_id and self.latest(child.parent_id) is parent
                if is_own and child.state != "deleted" and child not in found:
                    found.append(child)
        return [each for each in found if each.is_live]

    def start_children(self, job, name, new_jobs, ids):
        """Only the first of the new jobs may have keys or parents."""
        if job.state == "cancel_requested":
            return None
        first = new_jobs[0]
        is_behind = _may_be_behind if ids == REFUSED else _is_behind  # Some orders are left open.
        if self._names_a_missing_job(first) or self._is_circle(job, first, is_behind):
            return REFUSED
        if ids in (None, REFUSED):
            return "new children"
        for new in new_jobs:
            new.parent_id = job.id
        ids = [self.enqueue(new, n, caller=job) for new, n in zip(new_jobs, ids, strict=True)]
        job.steps[name], job.waits_for = Step(children=tuple(ids)), name
        return ids

    def _is_circle(self, job, new, is_behind):
        child = self._taker(new, job) or new
        return any(
            (child.line and child.line == each.line)
            or (child.key and child.key == each.key)
            or each in self.parents(child)
            for each in [job, *self._waiters(job, is_behind)]
        )

    def _waiters(self, job, is_behind):
        """The jobs that wait for this one, directly or through others."""
        found, unvisited = [], [job]
        for each in unvisited:
            dependants = [d for d in self.dependants(each) if d.id in self.jobs]
            others = self.callers(each) + [d for d in dependants if not d.has_started]
            others += [
                other for other in self.live() if other is not each and is_behind(other, each)
            ]
            for other in others:
                if other.is_live and other not in found:
                    found.append(other)
                    unvisited.append(other)
        return found

    def retries_in_circles(self):
        """The manual leaves it to the operator to cancel a retry that waits for itself."""
        retries = {job.retried_as for job in self.jobs.values()}
        return [j for j in self.live() if j.id in retries and j in self._waiters(j, _is_behind)]

    def children(self, job, name):
        """The id, state and result of each, as a later attempt reads them."""
        step, seen = job.steps[name], []
        for child in map(self.latest, step.children):
            state = None if child.is_live or step.to_retry else child.state
            result = child.id if state == "completed" else state and None
            seen.append((child.id, "cancelled" if state == "deleted" else state, result))
        job.waits_for = None if step.is_handled or all(each[1] for each in seen) else name
        return seen

    def _copy_steps(self, old):
        steps = {name: replace(step) for name, step in old.steps.items()}
        for step in steps.values():
            is_done = all(self.latest(child).state == "completed" for child in step.children)
            step.to_retry = () if is_done or step.is_handled else step.children
        return steps

    # What daemons owe

    def _retry_children(self):
        """Takes the next child of a retried job. It waits for one that is being cancelled."""
        for job in self.kept("pending", "running"):
            name = min((name for name, step in job.steps.items() if step.to_retry), default=None)
            if step := job.steps.get(name):
                child = self.latest(step.to_retry[0])
                if child.state != "cancel_requested":
                    step.to_retry = step.to_retry[1:]
                    if child.state in UNSUCCESSFUL:
                        self.retry(child)
                    return True
        return False

    def _wake_suspended(self):
        for job in self.kept("pending"):
            if (step := job.steps.get(job.waits_for)) and job not in self.open.held:
                is_open = step.is_signal and step.wake_at > self.now
                has_signal = is_open and self.first_signal(job, job.waits_for)
                is_waiting = step.to_retry or any(self.latest(c).is_live for c in step.children)
                if has_signal or (step.children and not is_waiting):
                    job.waits_for, job.due_at = None, min(job.due_at, self.now)


def _may_be_behind(job, other):
    if job.has_started:
        return False
    is_in_line = job.line and job.line == other.line
    return (job.key and job.key == other.key) or (
        is_in_line and (other.has_started or other.may_jump_line or not is_ahead(job, other))
    )


def _is_behind(job, other):
    """Whether the manual says that `job` waits for the key or the serial line of `other`."""
    is_later_in_line = job.line and job.line == other.line and is_ahead(other, job)
    return _may_be_behind(job, other) and (other.has_started or is_later_in_line)
