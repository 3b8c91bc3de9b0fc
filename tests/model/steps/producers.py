"""What producers do."""

from functools import partial

from tests.model.job import Job
from tests.model.system import HOUR

OPTIONS = {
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
    "queue": ["default"],  # The job is then in a second line of its handler.
    "unique_for": [1, 3, 8],
}
_DURATIONS = ("delay", "expires", "max_delay", "unique_for")


def describe(new, options):
    return f"enqueue {new.name} {new.payload!r} {options}" + " as its owner" * new.is_confined


def in_hours(options):
    return {name: v * HOUR if name in _DURATIONS else v for name, v in options.items()}


class Producers:
    def _new_job(self):
        chance = self._chance
        options = {name: chance.choice(values) for name, values in OPTIONS.items()}
        options = {name: v for name, v in options.items() if chance.random() < self._odds[name]}
        if "after" in options:
            recent = self.model.kept()[-6:]
            options["after"] = [job.id for job in self._pick(recent, options["after"])]
        unfit = (
            ["unique_key", "serial_key", "after"] if "debounce_key" in options else ["max_delay"]
        )
        if not options.get("after") or "after" in unfit:
            unfit += ["after", "run_if"]
        if "unique_key" not in options or "unique_key" in unfit:
            unfit += ["unique_for"]
        options = {name: value for name, value in options.items() if name not in unfit}
        payload = chance.choice("xxy") if "unique_key" in options else self._number
        is_confined = "owner" in options and chance.random() < 0.5
        return Job(chance.choice(self._names), payload, is_confined=is_confined, **options), options

    def _send(self, new, options, connection=None):
        client = self._client(new.is_confined and new.owner)
        return client.enqueue(new.name, new.payload, connection=connection, **in_hours(options))

    def enqueue(self):
        new, options = self._new_job()
        if not (
            new.unique_key and new.key in self.model.open.keys
        ):  # It would wait for the commit.
            send = partial(self._send, new, options)
            self._do(describe(new, options), send, partial(self.model.enqueue, new))

    def enqueue_in_transaction(self):
        new, options = self._new_job()
        waiting = new.debounce_key and self.model.waiting_job(new)
        is_overdue = waiting and waiting.deadline <= self.model.now
        if new.key in self.model.open.keys or is_overdue or (new.key and self._children_have_keys):
            return

        def send():
            self.system.transaction.execute("select")
            with self.system.transaction.transaction():  # A refusal does not end the transaction.
                return self._send(new, options, self.system.transaction)

        modelled = partial(self.model.enqueue, new, in_transaction=True)
        self._do(f"in the transaction, {describe(new, options)}", send, modelled)

    def end_transaction(self):
        if self._is_in_transaction():
            commits = self._chance.random() < 0.7
            end = self.system.transaction.commit if commits else self.system.transaction.rollback
            self._do(end.__name__, end, lambda _: self.model.end_transaction(commits))

    def _is_in_transaction(self):
        return bool(self.system.transaction.info.transaction_status)
