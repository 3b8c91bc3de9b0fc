"""The producers of the chaos run, and their own record of what they were told."""

import itertools
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg

import queued
from tests.chaos.checker import PAUSED_TENANT

_BULK = 500
_ODD_A_TURN = 8
_LINE, _CHAIN = 100, 20
_NOT_DONE = (queued.DatabaseUnavailable, queued.CommitUnknown, queued.WrongState)
_TENANTS = (None, "acme", "globex")
# Handler, payload, options, and how often.
_ODD_JOBS = [
    ("blocking", {"seconds": 0.05}, {}, 10),
    ("blocking", {"seconds": 0.05}, {"max_attempts": 1}, 10),
    ("blocking", {"act": "raise"}, {}, 4),
    ("blocking", {"act": "flaky"}, {}, 6),
    ("blocking", {"act": "wait"}, {}, 6),
    ("blocking", {"act": "crash"}, {}, 1),
    ("blocking", {"act": "crash"}, {"max_attempts": 1}, 1),
    ("blocking", {"act": "unstorable"}, {}, 2),
    ("blocking", {"act": "talk"}, {"owner": "ana"}, 3),
    ("blocking", {"act": "patient"}, {}, 3),
    ("blocking", {"filler": "x" * 300_000}, {}, 1),
    ("blocking", {"steps": 4}, {}, 8),
    ("blocking", {"steps": 3, "act": "flaky"}, {}, 5),
    ("blocking", {"steps": 3, "act": "crash"}, {}, 1),
    ("quick", {}, {"priority": 5}, 4),
    ("quick", {}, {"delay": "500ms"}, 6),
    ("quick", {}, {"max_attempts": 1}, 6),
    ("blocking", {"seconds": 0.05}, {"expires": "100ms"}, 6),
    ("blocking", {"act": "wait"}, {"expires": "300ms"}, 3),
    ("quick", {}, {"expires": "20ms"}, 6),
    ("quick", {}, {"delay": "2s", "expires": "200ms"}, 3),
    ("built", {}, {}, 4),
    ("once", {"seconds": 0.05}, {}, 10),
    ("timed", {"act": "hang"}, {}, 0.3),
    ("two_at_once", {"seconds": 0.02, "keys": [0, 1]}, {}, 5),
    ("rated", {}, {}, 3),
    ("shared", {"seconds": 0.02, "keys": [1000, 1001]}, {}, 2),
    ("shared", {"seconds": 0.02, "keys": [1000, 1001]}, {"queue": "line"}, 1),
    ("shared_async", {"seconds": 0.02, "keys": [1000, 1001]}, {}, 2),
    ("command", {}, {}, 4),
    ("awaiting", {"seconds": 0.3}, {}, 12),
    ("awaiting", {"seconds": 0.3}, {"max_attempts": 1}, 4),
    ("awaiting", {"seconds": 0.1, "act": "crash"}, {}, 0.5),
    ("unserved", {}, {}, 1),
]
# One of these goes among each run of healthy jobs for the persistent program.
_ODD_FOR_PROGRAM = [
    {"seconds": 0.05},
    {"filler": "x" * 300_000},
    {"steps": 3},
    {"steps": 3, "act": "crash"},
    *({"act": act} for act in ("crash", "garbage", "flaky", "answer twice", "exit")),
]
# Healthy async jobs, and the job that times out in a thread while they run.
NEIGHBOURS = [
    ("neighbour", {"seconds": 2}, {}),
    ("neighbour", {"seconds": 2}, {"max_attempts": 1}),
    ("neighbour_once", {"seconds": 1.5}, {}),
]
THREAD_SECONDS = (1, 600)  # The first thread ends before its neighbours, and the second is killed.


@dataclass
class Ledger:
    """Every payload has a number `n` of its own."""

    accepted: dict[int, int] = field(default_factory=dict)  # n: id
    shared: set[int] = field(default_factory=set)  # ids of unique keys, and of the roots of trees
    refused: set[int] = field(default_factory=set)  # n, where the call said nothing was stored
    debounced: list[tuple[str, int, float]] = field(default_factory=list)  # key, n, commit time
    unknown: int = 0
    cancelled: set[int] = field(default_factory=set)
    cancelled_trees: set[str] = field(default_factory=set)  # the paths of their roots
    first_signals: list[tuple[str, str, float]] = field(default_factory=list)  # path, data, time
    seen_final: dict[int, str] = field(default_factory=dict)
    numbers: itertools.count = field(default_factory=itertools.count)


class Producer:
    def __init__(self, number, seed, dsn, ledger):
        self._number = number
        self._chance = random.Random(f"{seed} producer {number}")
        self._dsn = dsn
        self._ledger = ledger
        self._recent = []

    def run(self, wanted, done):
        """Keeps up with `wanted()` jobs in all, and trickles while it is ahead."""
        with queued.Client(self._dsn) as self._client:
            while not done():
                if (missing := wanted() - len(self._ledger.accepted)) > 0:
                    name = self._chance.choice(["quick", "quick", "quick_async"])
                    tenant = self._chance.choice([None, None, *_TENANTS])
                    self._send(name, {}, count=min(missing, _BULK), tenant=tenant)
                for _ in range(_ODD_A_TURN if missing >= _BULK else 1):
                    self._odd_turn()
                if missing < _BULK:
                    time.sleep(0.3)

    def _odd_turn(self):
        chance = self._chance
        roll, key = chance.random(), 10 * (self._number + 1) + chance.randrange(2)
        parents = chance.sample(self._recent, min(2, len(self._recent)))
        if roll < 0.08:
            payload = {"keys": [key], "act": chance.choice([None, "flaky"]), "seconds": 0.01}
            self._send("blocking", payload, serial_key=str(key))
        elif roll < 0.12:
            self._send("blocking", {"keys": [2], "seconds": 0.1}, unique_key="one")
        elif roll < 0.2:
            self._send("blocking", {}, after=parents)
        elif roll < 0.23:
            self._send_in_transaction(commit=chance.random() < 0.5)
        elif roll < 0.245:
            for name, payload, options in NEIGHBOURS:
                self._send(name, payload, **options)
            self._send("in_thread", {"act": "outlast", "seconds": chance.choice(THREAD_SECONDS)})
        elif 0.84 < roll <= 0.9:
            self._send_for_tenant()
        elif roll < 0.345 and parents:
            with suppress(queued.DatabaseUnavailable, queued.CommitUnknown):
                self._meddle(self._recent[-1] if chance.random() < 0.5 else parents[0])
        elif 0.67 < roll <= 0.71:
            self._send_to_program()
        elif 0.71 < roll <= 0.73:
            self._retry_in_line(10 * (self._number + 1) + 3)
        elif 0.73 < roll <= 0.75:
            self._merge(f"merged:{self._number}")
        elif 0.75 < roll <= 0.78:
            self._send_line(10 * (self._number + 1) + 2)
        elif 0.78 < roll <= 0.84:
            self._fan_out()
        elif roll > 0.9:
            self._debounce(key + 5, commit=chance.random() < 0.8)
        else:
            [(name, payload, options, _)] = chance.choices(_ODD_JOBS, [j[3] for j in _ODD_JOBS])
            ids = self._send(name, {**payload, "until": time.time() + 0.5}, **options)
            if name != "unserved":
                self._recent = [*self._recent, *ids][-30:]

    def _send_for_tenant(self):
        """Sends more at once than a limit per tenant lets start."""
        number = self._chance.randrange(len(_TENANTS))
        seats = {"seconds": 0.02, "keys": [4 + 2 * number, 5 + 2 * number]}
        name, payload = self._chance.choice([("two_each", seats), ("rated_each", {})])
        self._send(name, payload, count=4, tenant=_TENANTS[number])
        self._send(name, {}, tenant=PAUSED_TENANT)

    def _send_to_program(self):
        self._send("resident", {}, count=20)
        ids = self._send("resident", self._chance.choice(_ODD_FOR_PROGRAM))
        self._send("resident_once", {"seconds": 0.01}, count=3)
        self._send("resident", {}, count=20)
        self._recent = [*self._recent, *ids][-30:]

    def _send_line(self, key):
        """Quick jobs that each wait for the one before."""
        name = self._chance.choice(["in_line", "in_line_async"])
        if self._chance.random() < 0.5:
            self._send(name, {"keys": [key]}, count=_LINE, serial_key=str(key))
            return
        previous = self._send(name, {}, delay="300ms")
        for _ in range(_CHAIN):
            previous = previous and self._send(name, {}, after=previous)

    def _fan_out(self):
        """A group with a job for each run_if. One part may be cancelled and retried at once."""
        key = f"group:{next(self._ledger.numbers)}"
        payload = {"act": self._chance.choice([None, None, "raise"])}
        parts = self._send("blocking", payload, count=2, group_key=key, delay="200ms")
        for run_if in ("all_completed", "any_failed", "all_finished") if parts else ():
            self._send("blocking", {}, after=parts, run_if=run_if, group_key=key)
        if parts and self._chance.random() < 0.5:
            with suppress(*_NOT_DONE):
                self._cancel(parts[0])
                self._client.retry(parts[0])
                self._client.group(key).retry()

    def _retry_in_line(self, key):
        """The retry has a higher id than the job in its line that waits for it."""
        options = {"serial_key": str(key), "delay": "300ms"}
        for parent in self._send("blocking", {"keys": [key]}, **options):
            self._send(
                "blocking", {"keys": [key]}, after=[parent], run_if="all_finished", **options
            )
            with suppress(*_NOT_DONE):
                self._cancel(parent)
                self._client.retry(parent)

    def _merge(self, key):
        """The retry of a parent is merged into a newer job with its unique key and payload."""
        with suppress(*_NOT_DONE):
            parent = self._client.enqueue("quick", unique_key=key, delay="300ms")
            self._send("blocking", {}, after=[parent])
            self._cancel(parent)
            self._ledger.shared.add(self._client.enqueue("quick", unique_key=key, delay="300ms"))
            self._client.retry(parent)

    def _cancel(self, job_id, force=False):
        self._ledger.cancelled.add(job_id)
        self._client.cancel(job_id, force=force)

    def _meddle(self, job_id):
        job = self._client.get(job_id)
        if job.state.final:
            self._ledger.seen_final.setdefault(job_id, job.state.value)
        if job.state == "failed":
            with suppress(queued.WrongState):
                self._client.retry(job_id)
        else:
            self._cancel(job_id, force=self._chance.random() < 0.2)

    def _send(self, name, payload, count=1, **options):
        ledger = self._ledger
        payload = {**payload, "tenant": options.get("tenant") or options.get("owner")}
        numbers = [next(ledger.numbers) for _ in range(count)]
        try:
            ids = self._client.enqueue_many(name, [{**payload, "n": n} for n in numbers], **options)
        except queued.CommitUnknown:
            ledger.unknown += count
        except queued.DatabaseUnavailable:
            ledger.refused.update(numbers)
            time.sleep(0.1)
        else:
            if "unique_key" in options:
                ledger.shared.update(ids)
            else:
                ledger.accepted.update(zip(numbers, ids, strict=True))
            return ids
        return []

    def _debounce(self, key, commit):
        """Sends a burst. Each producer has keys of its own, so a higher `n` is a newer payload."""
        options = {"debounce_key": str(key), "delay": "30ms", "max_delay": "50ms"}
        payload = {"keys": [key], "act": self._chance.choice([None, "flaky"]), "seconds": 0.05}
        with (
            suppress(psycopg.OperationalError, queued.DatabaseUnavailable, queued.CommitUnknown),
            psycopg.connect(self._dsn) as connection,
        ):
            for is_kept in (True, True, commit):
                n = next(self._ledger.numbers)
                if not is_kept:
                    self._ledger.refused.add(n)
                job_id = self._client.enqueue(
                    "blocking", {**payload, "n": n}, **options, connection=connection
                )
                time.sleep(self._chance.random() * 0.04)
                if is_kept:
                    at = time.time()
                    connection.commit()
                    self._ledger.debounced.append((str(key), n, at))
                    self._send("quick", {}, after=[job_id])  # It follows a replacement.
                else:
                    connection.rollback()

    def _send_in_transaction(self, commit):
        n = next(self._ledger.numbers)
        if not commit:
            self._ledger.refused.add(n)
        with suppress(psycopg.OperationalError, queued.DatabaseUnavailable, queued.CommitUnknown):
            with psycopg.connect(self._dsn) as connection:
                job_id = self._client.enqueue("quick", {"n": n}, connection=connection)
                time.sleep(0.05)
                if not commit:
                    connection.rollback()
            if commit:
                self._ledger.accepted[n] = job_id
