"""Plays a model of the pool, the workers and the database against Slots, in random orders."""

import itertools
import random
import signal
from collections import deque
from dataclasses import dataclass, field

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from queued.model.outcome import Kind, Outcome
from queued.protocol.messages import AbortAnswered, BatchEnded, BatchStarted, JobEnded
from queued.supervisor import commands, events
from queued.supervisor.claimed import Claim
from queued.supervisor.slots.machine import Slots
from queued.supervisor.slots.queue import MAX_ISOLATED_ASYNC_JOBS
from queued.supervisor.slots.stopping import MAX_DRAINING_WORKERS
from tests.support.slots import ROUTES, job_list

ENDS_BY_ITSELF = ("sync", "sync_large", "healthy", "brief")


@dataclass(eq=False)
class Run:
    """A batch as its worker sees it."""

    order: commands.StartBatch
    position: int = -1
    abort_sent: bool = False
    lingers: bool = False

    @property
    def name(self):
        return self.order.jobs.names[self.position] if self.position >= 0 else None


@dataclass(eq=False)
class Worker:
    id: int
    key: str | None
    runs: list[Run] = field(default_factory=list)
    unread: deque = field(default_factory=deque)
    blocker: Run | None = None
    blocked_since: float = 0
    retired: bool = False
    draining: bool = False
    signal: int | None = None
    may_hurt_jobs: bool = False  # Something other than a timeout is ending it.


class World:
    def __init__(self, rng):
        self.rng, self.slots, self.now = rng, Slots(), 0.0
        self.ids = itertools.count(1)
        self.names = ["healthy", *rng.sample(sorted(ROUTES), rng.randint(1, 4))]
        self.workers, self.unassigned = {}, {}
        self.held, self.started_on, self.cancelled = set(), {}, {}
        self.shown_as_started, self.prefetched, self.completed = set(), set(), set()
        self.checks, self.next_job, self.most_slots = None, 1, 0
        self.reload()
        self.slots.queues["q"].policy.mean_ms = 1

    def send(self, event):
        answers = []
        for command in self.slots.handle(event, self.now):
            answers += self.carry_out(command) or ()
        assert sorted(job for job, _ in self.slots.held()) == sorted(self.held)
        batches = self.slots.batches.values()
        self.most_slots = max(self.concurrency, min(self.most_slots, len(batches)))
        assert len(batches) <= self.most_slots  # Running jobs may outlast a lowered limit.
        isolated = [b for b in batches if b.route.is_async and b.jobs.details[0]]
        assert len(isolated) <= MAX_ISOLATED_ASYNC_JOBS
        assert sum(worker.draining for worker in self.workers.values()) <= MAX_DRAINING_WORKERS
        for answer in answers:
            self.send(answer)

    def carry_out(self, command):
        if isinstance(command, commands.WorkerCommand):
            assert command.worker in self.workers, "The worker is dead."
            return self.order(self.workers[command.worker], command)
        match command:
            case commands.AcquireWorker():
                self.unassigned[command.batch] = command
                wait = self.rng.random() < 0.3
                return [events.WorkerPending(command.batch) if wait else self.assign(command.batch)]
            case commands.ReleaseWorker():
                self.unassigned.pop(command.batch, None)
            case commands.ReturnJobs():
                for job in command.jobs.ids:
                    assert job not in self.started_on
                    self.held.remove(job)
            case commands.RecordCompletions(_, jobs):
                for job in jobs.ids:
                    self.completed.remove(job)
                    self.held.remove(job)
            case commands.RecordOutcome(job, outcome):
                self.held.remove(job.record.id)
                assert (outcome.kind is Kind.COMPLETED) == (job.record.id in self.completed)
                worker = self.started_on.get(job.record.id)
                if job.record.name == "healthy" and outcome.kind is not Kind.COMPLETED and worker:
                    assert worker.may_hurt_jobs, outcome

    def order(self, worker, command):
        match command:
            case commands.StartBatch():
                assert self.shown_as_started | self.prefetched >= set(command.jobs.ids)
                worker.runs.append(Run(command))
            case commands.AbortBatch():
                for run in worker.runs:
                    run.abort_sent |= run.order.batch == command.batch
            case commands.InterruptBatch():
                if worker.blocker and worker.blocker.name == "blocks":
                    worker.blocker.lingers, worker.blocker = True, None
            case commands.RetireWorker():
                worker.retired = worker.draining = True
            case commands.SignalWorker():
                worker.retired = True
                worker.signal = min(worker.signal or command.signum, command.signum)
                worker.may_hurt_jobs |= bool(worker.blocker and worker.blocker.name == "native")

    def assign(self, batch):
        key = self.unassigned.pop(batch).sharing_key
        shared = (w for w in self.workers.values() if key and w.key == key and not w.retired)
        worker = next(shared, None) or Worker(next(self.ids), key)
        self.workers[worker.id] = worker
        return events.WorkerAssigned(batch, worker.id)

    def pick(self, items):
        return self.rng.choice(items) if (items := list(items)) else None

    def claim(self):
        queue = self.slots.queues["q"]
        names = self.rng.choices(self.names, k=self.rng.choice([1, 1, 1, 2, 3, 4, 5, 6]))
        isolated = self.rng.random() < 0.2
        jobs = job_list(names, self.next_job, isolated)
        self.next_job += len(jobs)
        prefetch = not isolated and self.rng.random() < 0.7
        singles = {
            job
            for job, name in zip(jobs.ids, names, strict=True)
            if not (prefetch and queue.policy.may_prefetch(self.routes[name].handler))
        }
        self.held.update(jobs.ids)
        self.shown_as_started |= singles
        self.prefetched |= set(jobs.ids) - singles
        claim = Claim(1, "q", self.now, self.routes)
        self.send(events.JobsClaimed(claim, jobs, singles))

    def load_worker(self):
        if batch := self.pick(self.unassigned):
            self.send(self.assign(batch))

    def work(self):
        if worker := self.pick(w for w in self.workers.values() if w.runs):
            self.step(worker, self.pick(worker.runs))

    def step(self, worker, run):
        number, jobs = run.order.batch, run.order.jobs
        if worker.blocker or run.lingers or worker.signal == signal.SIGKILL:
            return
        if run.position < 0 and not worker.signal:
            worker.unread.append(BatchStarted(number))
        elif run.abort_sent and (run.name not in ENDS_BY_ITSELF or self.rng.random() < 0.5):
            run.lingers = run.name == "thread"
            worker.unread.append(AbortAnswered(number, not run.lingers))
            return None if run.lingers else worker.runs.remove(run)
        elif run.name == "sync" and self.rng.random() < 0.2:
            worker.unread.append(JobEnded(number, run.position, 1000, Outcome(Kind.FAILED)))
        elif run.name in ENDS_BY_ITSELF:
            if not (run.name == "sync_large" and worker.signal):
                self.completed.add(jobs.ids[run.position])
                worker.unread.append(events.JobsCompleted(number, [1000], [None]))
            else:
                return
        elif run.name:
            return
        is_late = run.position >= 0 and self.now >= run.order.deadline
        run.position += 1
        if run.position == len(jobs) or is_late or worker.signal:
            worker.unread.append(BatchEnded(number, 0))
            return worker.runs.remove(run)
        assert jobs.ids[run.position] in self.held, "It has been returned."
        assert self.started_on.setdefault(jobs.ids[run.position], worker) is worker
        if run.name in ("blocks", "native"):
            worker.blocker, worker.blocked_since = run, self.now

    def read(self):
        if worker := self.pick(w for w in self.workers.values() if w.unread):
            self.send(worker.unread.popleft())

    def read_all(self, worker):
        while worker.unread:
            self.send(worker.unread.popleft())

    def tick(self, elapsed_s=None):
        elapsed_s = elapsed_s or self.rng.choice([0.001, 0.05, 0.05, 0.12, 0.3, 1.1, 4])
        self.now += elapsed_s
        for worker in list(self.workers.values()):
            for run in list(worker.runs) if elapsed_s > 1 else ():
                if run.position < 0 or run.abort_sent:  # A free loop does not take this long.
                    self.step(worker, run)
            self.read_all(worker)
            if worker.blocker and (total_s := self.now - worker.blocked_since):
                batch = worker.blocker.order.batch
                self.send(events.LoopStalled(worker.id, batch, elapsed_s, total_s))
        self.send(events.Tick(self.now))

    def check_status(self):
        """The write commits at once. Its answer comes later, or is lost."""
        if self.checks is None:
            self.checks = self.slots.status_checks(self.now)
            for check in self.checks:
                if check.new_status and check.new_status.started:
                    self.shown_as_started.add(check.job_ids[0])
                elif check.new_status:
                    self.shown_as_started.discard(check.job_ids[0])
            return
        checks, self.checks = self.checks, None
        asked = {job for check in checks for job in check.job_ids}
        cancellations = {job: forced for job, forced in self.cancelled.items() if job in asked}
        for job in cancellations.keys() & self.started_on.keys():
            self.started_on[job].may_hurt_jobs |= cancellations[job]
        if self.rng.random() < 0.9:
            self.send(events.StatusChecked(checks, cancellations))

    def cancel(self):
        if job := self.pick(sorted(self.held)):
            self.cancelled[job] = self.rng.random() < 0.5

    def reap(self):
        if worker := self.pick(w for w in self.workers.values() if w.signal):
            self.exit(worker)

    def crash(self):
        if worker := self.pick(self.workers.values()):
            worker.may_hurt_jobs = True
            self.exit(worker)

    def exit(self, worker):
        self.read_all(worker)
        del self.workers[worker.id]
        on_loop = worker.blocker and worker.blocker.order.batch
        self.send(events.WorkerExited(worker.id, "died", "", on_loop))

    def reload(self):
        self.concurrency, self.routes = self.rng.choice([1, 2, 5, 30]), dict(ROUTES)
        self.send(events.Configured({"q": self.concurrency}, self.routes, self.pick([None, 2])))

    def end_all_jobs(self, event):
        for worker in self.workers.values():
            worker.may_hurt_jobs = True
        self.send(event)

    def lose_lease(self):
        self.end_all_jobs(events.LeaseLost("lost"))

    def shut_down(self):
        """No worker ends unless Slots has it killed."""
        self.send(events.Configured({}, {}, None))
        self.end_all_jobs(events.ShutdownGraceEnded())
        for _ in range(5):
            self.tick(1.1)
            for worker in list(self.workers.values()):
                if worker.signal == signal.SIGKILL:
                    self.exit(worker)


WEIGHTS = {
    World.work: 40,
    World.read: 20,
    World.tick: 14,
    World.check_status: 14,
    World.load_worker: 8,
    World.claim: 6,
    World.reap: 4,
    World.cancel: 1,
    World.crash: 1,
    World.reload: 1,
    World.lose_lease: 0.3,
}


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)
@given(seed=st.integers(0, 2**32), steps=st.sampled_from([20, 100, 300, 500]))
def test_promises_hold_in_any_order_of_events(seed, steps):
    world = World(rng := random.Random(seed))
    for _ in range(steps):
        rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0](world)
    world.shut_down()
    assert not world.held
    assert not world.slots.all_batches()
