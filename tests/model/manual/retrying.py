"""The rules of cancelling and retrying, and of groups."""

from collections import Counter
from dataclasses import replace
from math import inf

from tests.model.job import REFUSED, UNSUCCESSFUL


class Retrying:
    def cancel(self, job):
        for each in self.tree(job):
            if each.state == "pending":
                self._finish(each, "cancelled")
            else:
                each.state = "cancel_requested"

    def cancel_at_commit(self, job, tree):
        """Returns the state that the transaction sees."""
        self.open.cancelled.append(job)
        self.open.held.update(each for each in tree if each.state == "pending")
        return "cancelled" if job.state == "pending" else "cancel_requested"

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
        new.steps, new.enqueued_in_steps, new.waits_for, new.cancels_group = {}, (), None, False
        self._store(new)
        if new.debounce_key:
            self._keep_newest(new.key)
        if not fresh:
            new.steps, new.enqueued_in_steps = self._copy_steps(old), old.enqueued_in_steps
        return new

    # Groups

    def members(self, key, owner):
        jobs = [job for job in self.kept() if job.group_key == key]
        return [job for job in jobs if (job.owner == owner if owner else not job.is_confined)]

    def cancel_group(self, members):
        """Returns how many jobs it has acted on."""
        reached = {each for job in members for each in self.tree(job)}
        for job in reached:
            self.cancel(job)
            job.cancels_group |= job.group_key == members[0].group_key
        return len(reached)

    def counts(self, key, owner):
        once = [j for j in self.members(key, owner) if j.is_merged or j.latest_id == j.id]
        states = Counter(self.latest(job.id).state for job in once)
        return {state: jobs for state, jobs in states.items() if state != "deleted"}
