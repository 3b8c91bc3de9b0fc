"""The rules of which job may start, and of what its attempt leads to."""

from operator import attrgetter

from tests.model.job import LIMIT, REFUSED


class Running:
    @property
    def paused(self):
        return {name for name, end in self.pause_ends.items() if end > self.now}

    def pause(self, name, hours):
        self.pause_ends[name] = max(self.pause_ends.get(name, 0), self.now + hours)

    def resume(self, name):
        del self.pause_ends[name]

    def obstacle(self, job):
        """Why the job must not start now, if it must not."""
        others = [other for other in self.live() if other is not job]
        in_line = [other for other in others if job.line and other.line == job.line]
        with_key = [other for other in others if job.key and other.key == job.key]
        obstacles = {
            f"it is {job.state}": job.state != "pending",
            "it is not due": job.due_at > self.now,
            "it is paused": self.paused & {job.name, job.tenant or job.owner, LIMIT},
            "the limit is reached": self.max_running == sum(o.state != "pending" for o in others),
            "a transaction holds it": job in self.open.held,
            "it waits for a parent": not job.has_started and self.verdict(job) != "start",
            "its key is in use": any(other.state != "pending" for other in with_key),
            "it is not its turn": any(o.has_started or is_ahead(o, job) for o in in_line),
        }
        return next((words for words, applies in obstacles.items() if applies), None)

    def must_start(self):
        """The jobs that a free slot has to take. The manual leaves some orders open."""

        def has_rival(job):
            return any(
                (job.key and other.key == job.key and self.verdict(other) == "start")
                or (job.key and other.key == job.key and other.has_started)
                or (job.line and other.line == job.line and not is_ahead(job, other))
                for other in self.live()
                if other is not job
            )

        return [j for j in self.kept("pending") if not self.obstacle(j) and not has_rival(j)]

    def start(self, job):
        """Returns what the handler sees. A job's result is its id."""
        job.state, job.has_started, job.attempts = "running", True, job.attempts + 1
        job.waits_for = None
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
        if how == "wait and pause":
            self.pause(LIMIT if self.max_running else job.name, delay)
        job.attempts -= how in ("wait", "wait and pause", "suspend")
        job.waits_for = job.waits_for if how == "suspend" else None
        if how == "complete":
            self._finish(job, "completed")
        elif how == "give up" or (how == "fail" and job.attempts >= job.max_attempts):
            self._finish(job, "failed")
        elif job.state == "cancel_requested":
            self._finish(job, "cancelled")
        elif how == "suspend":
            job.state, job.due_at, job.attempts = "pending", job.steps[job.waits_for].wake_at, 0
        else:
            job.state, job.due_at = "pending", self.now + delay

    def reschedule(self, job, hours, priority, owner):
        job = self.latest(job.id)
        if job.state != "pending" or owner not in (None, job.owner):
            return REFUSED
        if hours is not None:
            due, step = self.now + hours, job.steps.get(job.waits_for)
            if step and (owner or step.is_signal or step.children):
                return REFUSED
            if job.expires_at <= due and not job.has_steps:
                return REFUSED
            job.due_at = due
            if step:
                step.wake_at = due
        job.priority = job.priority if priority is None else priority
        return job.id

    def _finish(self, job, state):
        job.state, job.finished_at = state, self.now
        if job.unique_key and state == "completed":
            self._keep_key(job)
        if job.debounce_key and state != "cancelled":
            last = self._last_runs.get(job.key, job)
            self._last_runs[job.key] = (
                job if last.state == "deleted" else max(last, job, key=attrgetter("age"))
            )

    def _has_expired(self, job):
        return job.state == "pending" and job.expires_at <= self.now and not job.has_steps


def is_ahead(one, other):
    """Whether the manual says that `one` has its turn in their serial line before `other`."""
    return one.id < other.id and one.commit < other.commit and not other.may_jump_line
