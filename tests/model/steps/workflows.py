"""What workflows do, and the signals that they get.

Step names repeat, so later attempts and retries meet the steps of earlier ones.
"""

from functools import partial
from math import inf

import queued
from tests.model.job import UNSUCCESSFUL, Job
from tests.model.steps.producers import describe, in_hours

_SIGNALS = ("go", "go", "stop")
_CHILD_OPTIONS = ("priority", "max_attempts", "delay", "expires", "group_key")
_CHILD_KEYS = ("unique_key", "serial_key", "debounce_key", "after", "run_if")


class Workflows:
    def sleep(self):
        for job in self._running():
            self._wait(job, "sleep", self._chance.choice(["nap", "rest"]), 1)

    def wait_signal(self):
        for job in self._running():
            hours = self._chance.choice([None, 1, 2])
            self._wait(job, "wait_signal", self._chance.choice(_SIGNALS), hours)

    def _wait(self, job, how, *arguments):
        self._do(
            f"job {job.id}: {how} {arguments}",
            partial(getattr(self.system, how), job.id, *arguments),
            lambda _: getattr(self.model, how)(job, *arguments),
        )
        self._maybe_suspend(job)

    def _maybe_suspend(self, job):
        """Otherwise other steps come between the handler's decision and the suspension."""
        if job.waits_for and self._chance.random() < 0.6:
            self._end(job, "suspend", 0)

    def gather(self):
        name = self._chance.choice(["first", "first", "second"])
        for job in self._running():
            if name in job.steps:
                self._read_children(job, name)
            else:
                self._start_children(job, name)

    def _read_children(self, job, name):
        self._wait(job, "children", name)
        step = job.steps[name]
        has_failure = any(self.model.latest(c).state in UNSUCCESSFUL for c in step.children)
        if has_failure and not job.waits_for and self._chance.random() < 0.5:
            self._do(
                f"job {job.id} goes on after a child's failure",
                partial(self.system.store_step, job.id, name, "{}", kind="children"),
                lambda _: setattr(step, "is_handled", True),
            )

    def _replay(self, job):
        """A handler that starts again meets its earlier waits in order."""
        for name, step in job.steps.items():
            if job.waits_for or not job.is_live:
                return
            if step.children:
                self._read_children(job, name)
            elif step.wake_at < inf or step.is_signal:
                self._wait(job, "wait_signal" if step.is_signal else "sleep", name, 1)

    def _start_children(self, job, name):
        children, prepared, words = [], [], []
        for place in range(self._chance.choice([1, 2, 3])):
            allowed = _CHILD_OPTIONS + _CHILD_KEYS * (self._children_have_keys and place == 0)
            new, options = self._new_job()
            options = {option: v for option, v in options.items() if option in allowed}
            if job.is_confined or job.owner:  # Its children would inherit its owner's group.
                options.pop("group_key", None)
            children.append(Job(new.name, new.payload, **options))
            prepared.append(queued.NewJob(new.name, new.payload, **in_hours(options)))
            words.append(describe(children[-1], options))
        self._do(
            f"job {job.id} gathers {name}: {', '.join(words)}",
            partial(self.system.start_children, job.id, name, prepared),
            partial(self.model.start_children, job, name, children),
        )
        self._maybe_suspend(job)

    def enqueue_into_group(self):
        for job in self._running():
            if not job.owner:
                new = Job(job.name, self._number, group_key="g")
                prepared = queued.NewJob(new.name, new.payload, group_key="g")
                self._do(
                    f"job {job.id} enqueues into the group",
                    partial(self.system.enqueue_as, job.id, prepared),
                    partial(self.model.enqueue, new, caller=job),
                )

    def signal(self):
        jobs = self.model.kept()
        if self._chance.random() < 0.8:
            jobs = [job for job in jobs if job.has_steps] or jobs
        name, in_transaction = self._chance.choice(_SIGNALS), self._chance.random() < 0.3
        # A second signal of the name might wait for the commit.
        if in_transaction or name not in (signal.name for signal in self.model.open.signals):
            for job in self._pick(jobs, 1):
                self._signal(job, name, in_transaction)

    def _signal(self, job, name, in_transaction=False):
        data, connection = len(self.log), self.system.transaction if in_transaction else None
        self._do(
            "in the transaction, " * in_transaction + f"signal {job.id} {name} {data}",
            partial(self.system.client.signal, job.id, name, data, connection=connection),
            lambda _: self.model.signal(job, name, data, in_transaction=in_transaction),
        )
