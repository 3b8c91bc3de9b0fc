"""Takes random steps in the real queue and in the model, and compares them after each.

To add a feature, give the model its rule, and add a method here and its weight to `_STEPS`.
"""

import random
from functools import partial

import queued
from tests.model.job import UNSUCCESSFUL, Job
from tests.model.manual import REFUSED, Model
from tests.model.system import HANDLERS, HOUR

_STEPS = {
    "enqueue": 24,
    "claim": 18,
    "end_attempt": 22,
    "retry": 12,
    "cancel": 5,
    "advance": 4,
    "enqueue_in_transaction": 5,
    "end_transaction": 5,
    "store_step": 3,
    "enqueue_in_step": 3,
    "retry_many": 2,
    "retry_group": 2,
    "cancel_group": 1,
    "toggle_pause": 1,
    "sweep": 2,
    "purge": 1,
}
_ESSENTIAL = ("enqueue", "claim", "end_attempt", "retry", "end_transaction")
_OPTIONS = {
    "priority": [-1, 1],
    "max_attempts": [1, 3],
    "delay": [1, 3],
    "expires": [1, 2, 4],
    "max_delay": [1, 2],
    "unique_key": "kkl",
    "serial_key": "kkl",
    "debounce_key": "kkl",
    "group_key": "g",
    "after": [1, 1, 2, 3],  # how many parents
    "run_if": ["any_failed", "all_finished"],
    "owner": ["ana", "bo"],
    "tenant": ["acme", "globex"],
}
_RUN_IFS = ("all_completed", "all_completed", "all_finished")  # of a successor
_DURATIONS = ("delay", "expires", "max_delay")
_GROUPS = [("g", None), ("g", "ana")]  # key and owner


class Mismatch(AssertionError):
    """The queue and the model disagree."""


def expect(what, actual, expected):
    if actual != expected:
        raise Mismatch(f"{what}: the queue has {actual}, and the manual says {expected}.")


class Run:
    """Each run favours a few options and steps, so that they meet often."""

    def __init__(self, system, seed):
        self.system, self.seed, self.log = system, seed, []
        self.model = Model(self._id_of_retry)
        chance = random.Random(seed)
        self._odds = {option: chance.choice([0, 0, 0.25, 0.6]) for option in _OPTIONS}
        self._odds["after"] = chance.choice([0.1, 0.5, 0.7])
        self._weights = [
            weight * (1 if step in _ESSENTIAL else chance.choice([0, 1, 2]))
            for step, weight in _STEPS.items()
        ]
        self._names = chance.choice([HANDLERS[:1], HANDLERS])
        self._births = {}

    def play(self, numbers):
        """A step's choices depend on its number, so a failing run can be shortened."""
        self.system.empty()
        for self._number in numbers:
            self._chance = random.Random(f"{self.seed} {self._number}")
            getattr(self, self._chance.choices(list(_STEPS), self._weights)[0])()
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
        except (queued.WrongState, queued.InvalidValue):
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
            for name in ("state", "payload", "attempts", "retried_as", "priority"):
                actual = getattr(self._seen[job.id], name)
                actual = actual.value if name == "state" else actual
                expect(f"The {name} of job {job.id}", actual, getattr(job, name))
        for key, owner in _GROUPS if self._odds["group_key"] else ():
            counts = {s: n for s, n in self._client(owner).group(key).counts().items() if n}
            expect("The group's counts", counts, self.model.counts(key, owner))

    def _client(self, owner):
        return self.system.client.as_owner(owner) if owner else self.system.client

    # Enqueueing

    def _new_job(self):
        chance = self._chance
        options = {name: chance.choice(values) for name, values in _OPTIONS.items()}
        options = {name: v for name, v in options.items() if chance.random() < self._odds[name]}
        if "after" in options:
            recent = self.model.kept()[-6:]
            options["after"] = [job.id for job in self._pick(recent, options["after"])]
        unfit = (
            ["unique_key", "serial_key", "after"] if "debounce_key" in options else ["max_delay"]
        )
        if not options.get("after") or "after" in unfit:
            unfit += ["after", "run_if"]
        options = {name: value for name, value in options.items() if name not in unfit}
        payload = chance.choice("xxy") if "unique_key" in options else self._number
        is_confined = "owner" in options and chance.random() < 0.5
        return Job(chance.choice(self._names), payload, is_confined=is_confined, **options), options

    def _send(self, new, options, connection=None):
        options = {name: v * HOUR if name in _DURATIONS else v for name, v in options.items()}
        client = self._client(new.is_confined and new.owner)
        return client.enqueue(new.name, new.payload, connection=connection, **options)

    def enqueue(self):
        new, options = self._new_job()
        if not (
            new.unique_key and new.key in self.model.open.keys
        ):  # It would wait for the commit.
            send = partial(self._send, new, options)
            self._do(_describe(new, options), send, partial(self.model.enqueue, new))

    def enqueue_in_transaction(self):
        new, options = self._new_job()
        waiting = new.debounce_key and self.model.waiting_job(new)
        if new.key in self.model.open.keys or (waiting and waiting.deadline <= self.model.now):
            return

        def send():
            self.system.transaction.execute("select")
            with self.system.transaction.transaction():  # A refusal does not end the transaction.
                return self._send(new, options, self.system.transaction)

        modelled = partial(self.model.enqueue, new, in_transaction=True)
        self._do(f"in the transaction, {_describe(new, options)}", send, modelled)

    def end_transaction(self):
        if self._is_in_transaction():
            commits = self._chance.random() < 0.7
            end = self.system.transaction.commit if commits else self.system.transaction.rollback
            self._do(end.__name__, end, lambda _: self.model.end_transaction(commits))

    def _is_in_transaction(self):
        return bool(self.system.transaction.info.transaction_status)

    # What handlers do

    def _running(self, how_many=1):
        return self._pick(self.model.kept("running", "cancel_requested"), how_many)

    def claim(self, slots=None):
        slots, seen = slots or self._chance.choice([1, 1, 3]), {}

        def real():
            seen.update(self.system.claim(slots))
            return list(seen)

        def modelled(ids):
            owed = self.model.must_start()
            if owed and not ids:
                raise Mismatch(f"Job {owed[0].id} does not start, and nothing holds it back.")
            for job in map(self.model.jobs.get, ids):
                if obstacle := self.model.obstacle(job):
                    raise Mismatch(f"Job {job.id} started although {obstacle}.")
                if any(other.priority > job.priority and other.id not in ids for other in owed):
                    raise Mismatch(f"Job {job.id} started before one with a higher priority.")
                seen[job.id]["run_at"] += self.model.now
                for name, value in self.model.start(job).items():
                    if name not in self.system.unchecked:
                        expect(f"The {name} that job {job.id} sees", seen[job.id][name], value)
            return ids

        self._do(f"claim {slots}", real, modelled)
        return seen

    def end_attempt(self):
        how = self._chance.choice(["complete", "complete", "give up", "give up", "fail", "wait"])
        for job in self._running():
            self._end(job, how, self._chance.choice([0, 1]))

    def _end(self, job, how, delay):
        self._do(
            f"job {job.id}: {how}" + (f", {delay} h" if how in ("fail", "wait") else ""),
            partial(self.system.end_attempt, job.id, how, delay),
            lambda _: self.model.end_attempt(job, how, delay),
        )

    def store_step(self):
        for job in self._running():
            store = partial(self.system.store_step, job.id, f"step {self._number}")
            self._do(f"job {job.id}: step", store, lambda _, j=job: setattr(j, "has_steps", True))

    def enqueue_in_step(self):
        """A running job enqueues its successor: with its own unique key, or to come after it."""
        for job in self._running():
            options = {"after": [job.id], "run_if": self._chance.choice(_RUN_IFS)}
            if job.unique_key and not job.is_confined and self._chance.random() < 0.5:
                options = {"unique_key": job.unique_key}
            new = Job(job.name, job.payload, **options)
            if new.key in self.model.open.keys:
                return

            def modelled(job_id, job=job, new=new):
                job.enqueued_in_steps += (job_id,)
                return self.model.enqueue(new, job_id, caller=job)

            send = partial(self.system.enqueue_in_step, job.id, partial(self._send, new, options))
            self._do(f"job {job.id}, in a step: {_describe(new, options)}", send, modelled)

    # What operators do. None of these steps is taken if it would wait for the open transaction.

    def cancel(self):
        for job in self._pick([j for j in self.model.live() if j not in self.model.open.held], 1):
            self._do(
                f"cancel {job.id}",
                lambda job=job: self.system.client.cancel(job.id) and None,
                lambda _, job=job: self.model.cancel(job),
            )

    def cancel_group(self):
        key, owner = self._chance.choice(_GROUPS)
        jobs = [job for job in self.model.members(key, owner) if job.is_live]
        if jobs and not self.model.open.held.intersection(jobs):
            cancel = self._client(owner).group(key).cancel
            self._do(
                f"cancel the group of {owner}",
                cancel,
                lambda _: len([self.model.cancel(job) for job in jobs]),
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
        (key, owner), cancelled = self._chance.choice(_GROUPS), self._chance.random() < 0.4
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
            lambda _: self.model.paused.symmetric_difference_update([name]),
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

    def _finish_everything(self):
        """Nothing is stuck: every job ends, and retention then leaves nothing behind."""
        self._number, self._chance = -1, random.Random(self.seed)
        self.end_transaction()
        for name in sorted(self.model.paused):
            self.toggle_pause(name)
        while live := self.model.live():
            if running := self._running(len(live)):
                for job in running:
                    self._end(job, "complete", 0)
            elif not self.claim(9):
                if all(job.due_at <= self.model.now for job in live):
                    raise Mismatch(f"The jobs {[job.id for job in live]} are stuck.")
                self.advance(1)
        while kept := self.model.kept():
            self.sweep(0)
            if kept == self.model.kept():
                raise Mismatch(f"Retention never deletes the jobs {[job.id for job in kept]}.")
        expect("The tables with rows at the end", self.system.leftovers(), [])


def _describe(new, options):
    return f"enqueue {new.name} {new.payload!r} {options}" + " as its owner" * new.is_confined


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
