"""What operators do. None of these steps is taken if it would wait for the open transaction."""

from functools import partial
from math import inf

from tests.model.job import REFUSED, UNSUCCESSFUL
from tests.model.system import HOUR

GROUPS = [("g", None), ("g", "ana")]  # key and owner


class Operators:
    def cancel(self):
        for job in self._pick([job for job in self.model.live() if self._is_free(job)], 1):
            self._cancel(job)

    def _is_free(self, job):
        return not self.model.open.held.intersection(self.model.tree(job))

    def _cancel(self, job):
        self._do(
            f"cancel {job.id}",
            lambda: self.system.client.cancel(job.id) and None,
            lambda _: self.model.cancel(job),
        )

    def cancel_in_transaction(self):
        """Only a claim comes before the transaction's end, since most steps would wait for it."""
        if self._is_in_transaction():
            return
        for job in self._pick(self.model.live(), 1):
            tree, transaction = self.model.tree(job), self.system.transaction
            self._do(
                f"in the transaction, cancel {job.id}",
                lambda j=job, t=transaction: self.system.client.cancel(j.id, connection=t).state,
                lambda _, job=job, tree=tree: self.model.cancel_at_commit(job, tree),
            )
            self.claim()
            self.end_transaction()

    def reschedule(self):
        jobs = self.model.kept("pending") if self._chance.random() < 0.8 else self.model.kept()
        if self._chance.random() < 0.5:
            jobs = [job for job in jobs if job.has_started] or jobs
        hours, priority = self._chance.choice([(0, None), (0, None), (2, None), (1, 1), (None, 2)])
        owner = self._chance.choice([None, None, None, "ana"])
        changes = {"delay": None if hours is None else hours * HOUR, "priority": priority}
        for job in self._pick(jobs, 1):
            if not (job.debounce_key and self._is_in_transaction()):  # It might wait for the end.
                self._do(
                    f"reschedule {job.id} as {owner}: {hours} h, priority {priority}",
                    lambda job=job: self._client(owner).reschedule(job.id, **changes).id,
                    lambda _, job=job: self.model.reschedule(job, hours, priority, owner),
                )

    def cancel_group(self):
        key, owner = self._chance.choice(GROUPS)
        jobs = [job for job in self.model.members(key, owner) if job.is_live]
        if jobs and all(map(self._is_free, jobs)):
            cancel = self._client(owner).group(key).cancel
            self._do(
                f"cancel the group of {owner}",
                cancel,
                lambda _: self.model.cancel_group(jobs),
            )

    def _retryable(self):
        jobs = self.model.kept(*UNSUCCESSFUL)
        return [job for job in jobs if job.key not in self.model.open.keys]

    def retry(self):
        fresh = self._chance.random() < 0.25 and not self.model.open.held
        jobs = self._retryable()
        if self._chance.random() < 0.8:
            jobs = [job for job in jobs if not job.retried_as and not job.may_come_back]
        for job in self._pick(jobs, 1):
            self._do(
                f"retry {job.id}" + ", fresh" * fresh,
                partial(self.system.client.retry, job.id, fresh=fresh),
                lambda _, job=job: self.model.retry(job, fresh=fresh),
            )

    def retry_many(self):
        states = self._chance.choice([["failed"], ["failed"], ["cancelled"]])
        if jobs := [j for j in self._retryable() if j.state in states and not j.retried_as]:
            ids = [job.id for job in jobs]
            self._do(
                f"retry {ids}",
                lambda: [each or REFUSED for each in self.system.retry_many(ids)],
                lambda _: [self.model.retry(job) for job in jobs],
            )

    def retry_group(self):
        (key, owner), cancelled = self._chance.choice(GROUPS), self._chance.random() < 0.4
        latest = {self.model.latest(job.id) for job in self.model.members(key, owner)}
        jobs = [j for j in self.model.kept(*UNSUCCESSFUL[: 1 + cancelled]) if j in latest]
        if jobs and set(jobs) <= set(self._retryable()):
            self._do(
                f"retry the group of {owner}" + ", with the cancelled" * cancelled,
                partial(self._client(owner).group(key).retry, cancelled=cancelled),
                lambda _: sum(self.model.retry(job) != REFUSED for job in jobs),
            )

    def toggle_pause(self, name=None):
        name = name or self._chance.choice([*self._names, "acme", "ana"])
        pauses = name not in self.model.paused
        self._do(
            f"{'pause' if pauses else 'resume'} {name}",
            partial(self.system.set_paused, name, pauses),
            lambda _: self.model.pause(name, inf) if pauses else self.model.resume(name),
        )

    def pause_for_a_time(self):
        """It may meet a longer or a shorter pause, or one without an end."""
        if self.system.has_timed_pauses:
            name = self._chance.choice([*self._names, "acme", "ana"])
            hours = self._chance.choice([1, 2, 3])
            self._do(
                f"pause {name} for {hours} h",
                partial(self.system.pause_for, name, hours),
                lambda _: self.model.pause(name, hours),
            )

    def advance(self, hours=None):
        if not self._is_in_transaction():  # Moving the times would wait for its locks.
            hours = hours or self._chance.choice([1, 1, 2])
            self._do(
                f"{hours} h pass",
                partial(self.system.advance, hours),
                lambda _: setattr(self.model, "now", self.model.now + hours),
            )

    def purge(self):
        if jobs := self._pick(self.model.kept("completed", *UNSUCCESSFUL), 2):
            ids = sorted(job.id for job in jobs)
            purge = partial(self.system.purge, ids)
            self._do(f"purge {ids}", purge, lambda _: self._delete(jobs, self.model.may_purge))

    def sweep(self, hours=None):
        for state in ("failed", "cancelled", "completed"):
            kept = self._chance.choice([0, 1, 3]) if hours is None else hours
            if jobs := self.model.kept(state):
                jobs = [job for job in jobs if not self.model.is_kept_for_a_retry(job)]
                rule = partial(self.model.has_outlived, kept=kept)
                self._do(
                    f"delete jobs that have been {state} for {kept} h",
                    partial(self.system.expire, state, kept),
                    lambda _, jobs=jobs, rule=rule: self._delete(jobs, rule),
                )

    def _delete(self, jobs, rule):
        """An open transaction may keep more, through its locks."""
        for job in sorted(jobs, key=lambda job: job.may_come_back and not job.retried_as):
            if rule(job) and not (self._is_in_transaction() and job.id in self._seen):
                job.state = "deleted"
