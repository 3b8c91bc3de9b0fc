"""What daemons and plain handlers do."""

from functools import partial

from tests.model.job import Job, Step
from tests.model.mismatch import Mismatch, expect
from tests.model.steps.producers import describe

_RUN_IFS = ("all_completed", "all_completed", "all_finished")  # of a successor


class Handlers:
    def _running(self):
        """A job whose handler can go on, if there is one."""
        jobs = self.model.kept("running", "cancel_requested")
        return self._pick([job for job in jobs if not job.waits_for], 1)

    def claim(self, slots=None):
        slots, seen = slots or self._chance.choice([1, 1, 3]), {}

        def real():
            seen.update(self.system.claim(slots, self.model.max_running))
            return list(seen)

        def modelled(ids):
            owed = self.model.must_start()
            if owed and not ids:
                raise Mismatch(f"Job {owed[0].id} does not start, and nothing holds it back.")
            for job in map(self.model.jobs.get, ids):
                if obstacle := self.model.obstacle(job):
                    raise Mismatch(f"Job {job.id} started although {obstacle}.")
                rivals = [other for other in owed if other.id not in ids]
                if self.model.max_running:  # Under a limit, lines take turns.
                    rivals = [o for o in rivals if (o.name, o.queue) == (job.name, job.queue)]
                if any(other.priority > job.priority for other in rivals):
                    raise Mismatch(f"Job {job.id} started before one with a higher priority.")
                seen[job.id]["run_at"] += self.model.now
                for name, value in self.model.start(job).items():
                    if name not in self.system.unchecked:
                        expect(f"The {name} that job {job.id} sees", seen[job.id][name], value)
            return ids

        self._do(f"claim {slots}", real, modelled)
        for job_id in seen:
            if self._chance.random() < 0.8:
                self._replay(self.model.jobs[job_id])
        return seen

    def end_attempt(self):
        how = self._chance.choice(["complete", "complete", "give up", "give up", "fail", "wait"])
        if how == "wait" and self.system.has_timed_pauses and self._chance.random() < 0.4:
            how = "wait and pause"
        for job in self._pick(self.model.kept("running", "cancel_requested"), 1):
            # A failure stands for a crash before the suspension is stored.
            how = "suspend" if job.waits_for and how != "fail" else how
            self._end(job, how, self._chance.choice([0, 1]))

    def _end(self, job, how, delay):
        self._do(
            f"job {job.id}: {how}" + (f", {delay} h" if how.startswith(("fail", "wait")) else ""),
            partial(self.system.end_attempt, job.id, how, delay, job.waits_for),
            lambda _: self.model.end_attempt(job, how, delay),
        )

    def store_step(self):
        for job in self._running():
            name = f"step {self._number}"
            store = partial(self.system.store_step, job.id, name)
            self._do(
                f"job {job.id}: step", store, lambda _, j=job, n=name: j.steps.update({n: Step()})
            )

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
            self._do(f"job {job.id}, in a step: {describe(new, options)}", send, modelled)
