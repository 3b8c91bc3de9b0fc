"""Takes random steps in the real queue and in the model, and compares them after each.

To add a feature, give the model its rule, add a method in `steps`, and put its weight here.
"""

import random
from math import inf

import queued
from tests.model.job import REFUSED
from tests.model.manual import Model
from tests.model.mismatch import Mismatch, expect
from tests.model.steps.handlers import Handlers
from tests.model.steps.operators import GROUPS, Operators
from tests.model.steps.producers import OPTIONS, Producers
from tests.model.steps.workflows import Workflows
from tests.model.system import HANDLERS

_STEPS = {
    "enqueue": 24,
    "claim": 18,
    "end_attempt": 22,
    "retry": 12,
    "cancel": 5,
    "reschedule": 6,
    "cancel_in_transaction": 2,
    "advance": 4,
    "enqueue_in_transaction": 5,
    "end_transaction": 5,
    "store_step": 3,
    "enqueue_in_step": 3,
    "retry_many": 2,
    "retry_group": 2,
    "cancel_group": 1,
    "toggle_pause": 1,
    "pause_for_a_time": 1,
    "sweep": 2,
    "purge": 1,
}
_WORKFLOW_STEPS = {  # and other weights for some of the above, in a run that has workflows
    "sleep": 4,
    "wait_signal": 12,
    "signal": 8,
    "gather": 14,
    "enqueue_into_group": 3,
    "enqueue": 10,
    "claim": 26,
    "advance": 7,
    "cancel_group": 3,
}
_COMPARED = ("state", "payload", "attempts", "retried_as", "priority", "parent_id", "queue")
_ESSENTIAL = ("enqueue", "claim", "end_attempt", "retry", "end_transaction")


class Run(Producers, Handlers, Workflows, Operators):
    """Each run favours a few options and steps, so that they meet often."""

    def __init__(self, system, seed):
        self.system, self.seed, self.log = system, seed, []
        self.model = Model(self._id_of_retry)
        chance = random.Random(seed)
        self._odds = {option: chance.choice([0, 0, 0.25, 0.6]) for option in OPTIONS}
        self._odds["unique_for"] = chance.choice([0, 0.5, 0.9])  # among jobs with a unique key
        self._odds |= dict.fromkeys(system.missing_options, 0)
        self._odds["after"] = chance.choice([0.1, 0.5, 0.7])
        has_workflows = system.has_workflows and chance.random() < 0.6
        self._odds["after"] /= 2 if has_workflows else 1
        self._weights = {
            step: weight * (1 if step in _ESSENTIAL else chance.choice([0, 1, 2]))
            for step, weight in {**_STEPS, **(_WORKFLOW_STEPS if has_workflows else {})}.items()
        }
        self._weights |= dict.fromkeys(system.missing_steps, 0)
        # Such runs keep keys out of the transaction, which would hold up the children's retries.
        self._children_have_keys = has_workflows and chance.random() < 0.5
        self._names = chance.choice([HANDLERS[:1], HANDLERS])
        self._births = {}
        self.model.max_running = chance.choice([None, None, 1, 3]) if system.has_limits else None

    def play(self, numbers):
        """A step's choices depend on its number, so a failing run can be shortened."""
        self.system.empty()
        for self._number in numbers:
            self._chance = random.Random(f"{self.seed} {self._number}")
            getattr(self, self._chance.choices(*zip(*self._weights.items(), strict=True))[0])()
        self._finish_everything()

    def _pick(self, jobs, how_many):
        def lot(job):
            birth = self._births.setdefault(job.id, (self._number, len(job.after)))
            return random.Random(f"{self.seed} {self._number} {birth}").random()

        return sorted(jobs, key=lot)[:how_many]

    def _do(self, words, real, modelled):
        """Takes a step on both sides. `modelled` gets the real answer and returns the right one."""
        self.log.append(words)
        try:
            answer = real()
        except (queued.WrongState, queued.InvalidValue, queued.JobNotFound):
            answer = REFUSED
        self.log[-1] += "" if answer is None else f" -> {answer}"
        self.system.maintain()
        self._seen = {job.id: job for job in self.system.client.jobs(limit=10_000)}
        expect("The answer", answer, modelled(answer))
        self.model.settle()
        self._compare()

    def _id_of_retry(self, job_id):
        return next((job.id for job in self._seen.values() if job.retry_of == job_id), None)

    def _compare(self):
        expect("The jobs", sorted(self._seen), [job.id for job in self.model.kept()])
        for job in self.model.kept():
            self._births.setdefault(job.id, (self._number, len(job.after)))
            for name in _COMPARED:
                actual = getattr(self._seen[job.id], name, None)
                actual = actual.value if name == "state" else actual
                expect(f"The {name} of job {job.id}", actual, getattr(job, name))
        for key, owner in GROUPS if self._odds["group_key"] else ():
            counts = {s: n for s, n in self._client(owner).group(key).counts().items() if n}
            expect("The group's counts", counts, self.model.counts(key, owner))

    def _client(self, owner):
        return self.system.client.as_owner(owner) if owner else self.system.client

    def _finish_everything(self):
        """Nothing is stuck: every job ends, and retention then leaves nothing behind."""
        self._number, self._chance = -1, random.Random(self.seed)
        self.end_transaction()
        for name in sorted(self.model.paused):
            self.toggle_pause(name)
        while live := self.model.live():
            if running := self.model.kept("running", "cancel_requested"):
                for job in running:
                    self._end(job, "suspend" if job.waits_for else "complete", 0)
            elif not self.claim(9):
                self._end_a_wait(live)
        while kept := self.model.kept():
            self.sweep(0)
            if any(map(self.model.key_lasts, self.model.kept("completed"))):
                self.advance(4)
            elif kept == self.model.kept():
                raise Mismatch(f"Retention never deletes the jobs {[job.id for job in kept]}.")
        expect("The tables with rows at the end", self.system.leftovers(), [])

    def _end_a_wait(self, live):
        suspended = [job for job in live if job.waits_for]
        if any(self.model.now < job.due_at < inf for job in live):
            self.advance(1)
        elif waiting := [job for job in suspended if job.steps[job.waits_for].is_signal]:
            self._signal(waiting[0], waiting[0].waits_for)
        elif retries := self.model.retries_in_circles():
            self._cancel(retries[0])
        else:
            raise Mismatch(f"The jobs {[job.id for job in live]} are stuck.")


def mismatch_in(system, seed, numbers):
    """Returns None if the run agrees with the model, and otherwise its steps and the mismatch."""
    run = Run(system, seed)
    try:
        run.play(numbers)
    except Mismatch as mismatch:
        return [*run.log, str(mismatch)]
    except Exception as error:
        error.add_note("\n".join([f"Seed {seed}:", *run.log]))
        raise
    return None


def shortened(system, seed, numbers):
    """The story of a failing run, without the steps that it does not need."""
    numbers, story = list(numbers), mismatch_in(system, seed, numbers)
    for size in (16, 8, 4, 2, 1, 1):
        for start in reversed(range(0, len(numbers), size)):
            fewer = numbers[:start] + numbers[start + size :]
            if shorter := mismatch_in(system, seed, fewer):
                numbers, story = fewer, shorter
    return story
