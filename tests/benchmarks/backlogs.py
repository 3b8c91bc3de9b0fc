"""What a backlog is made of: its handlers, the order of its jobs, and their payloads."""

import json
import random
import string
from dataclasses import dataclass, field

from . import daemon

# One statement for the whole backlog, with a bulk enqueue for each run.
SUBMIT_RUNS = """
    select unnest(queued.submit(name, priority => priority, payloads => array(
        select '{"n": ' || n || %s from generate_series(first, first + length - 1) n)))
    from json_to_recordset(%s) run(name text, priority integer, first integer, length integer)
"""


def random_words(characters):
    """Text that compresses about as badly as prose does."""
    chance = random.Random(1)
    words = [
        "".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 10)))
        for _ in range(5000)
    ]
    return " ".join(chance.choices(words, k=characters))[:characters]


@dataclass(frozen=True)
class Backlog:
    """No-op jobs that arrive in runs. Each run is for one handler, chosen at random."""

    handlers: int = 1
    run_lengths: tuple[int, int] = (10, 10)
    text: str = ""  # in every payload
    limits: dict = field(default_factory=dict)  # of every handler; PgQueuer has only max_running
    # Only queued is measured with the rest.
    function: str = "noop"  # of every sync handler
    is_shared: bool = False  # The handlers share `limits`.
    queues: int = 1
    priorities: int | None = 1  # None gives each run a priority of its own.
    async_share: float = 0
    seed: int = 1

    @property
    def names(self):
        return ["noop"] if self.handlers == 1 else [f"h{n}" for n in range(self.handlers)]

    @property
    def fields(self):
        """What each payload holds besides its number."""
        return {"text": self.text} if self.text else {}

    def runs(self, jobs):
        chance, names, runs, first = random.Random(self.seed), self.names, [], 0
        while first < jobs:
            length = min(chance.randint(*self.run_lengths), jobs - first)
            runs.append({"name": chance.choice(names), "first": first, "length": length})
            first += length
        if self.priorities is None:
            priorities = chance.sample(range(len(runs)), len(runs))
        else:
            priorities = chance.choices(range(self.priorities), k=len(runs))
        return [run | {"priority": each} for run, each in zip(runs, priorities, strict=True)]

    def config(self, all_async=False):
        """queued's handlers and queues."""
        chance = random.Random(self.seed)
        queues = ["default", *(f"q{n}" for n in range(1, self.queues))]
        tables = [f"[queues.{queue}]\n" for queue in queues]
        settings = self.limits
        if self.is_shared:
            tables.append(f"[limits.shared]\n{daemon.toml_lines(self.limits)}")
            settings = {"limit": "shared"}
        for index, name in enumerate(self.names):
            is_async = all_async or chance.random() < self.async_share
            function = "noop_async" if is_async else self.function
            queue = queues[index % len(queues)]
            tables.append(daemon.handler(name, function, queue=queue, **settings))
        return "".join(tables)

    def fill(self, connection, jobs):
        """Add the jobs to queued in the connection's transaction, and return their ids."""
        after_number = json.dumps({"n": 0} | self.fields).removeprefix('{"n": 0')
        rows = connection.execute(SUBMIT_RUNS, (after_number, json.dumps(self.runs(jobs))))
        return [id for (id,) in rows.fetchall()]


class OneSerialKey(Backlog):
    def fill(self, connection, jobs):
        return daemon.enqueue_with_keys("serial_key", connection, jobs, keys=1)


class Chain(Backlog):
    def fill(self, connection, jobs):
        query, ids = "select queued.enqueue('noop', '{}', after => %s::bigint[])", []
        with connection.transaction():
            while len(ids) < jobs:
                ids += connection.execute(query, [ids[-1:] or None]).fetchone()
        return ids


ONE_HANDLER = Backlog(run_lengths=(1000, 1000))
