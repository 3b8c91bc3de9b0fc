"""Starts trees of workflows, and signals, cancels and retries them while they suspend and wake.

Many of them wait with no timeout, so a lost wake-up or a missed cancellation strands a job.
"""

import heapq
import random
import time
from contextlib import suppress

import queued

_PAUSE_S = 0.15  # between two trees


class FlowProducer:
    def __init__(self, seed, dsn, ledger):
        self._chance = random.Random(f"{seed} flows")
        self._dsn = dsn
        self._ledger = ledger

    def run(self, done):
        """Each story yields the time that it wants to pass. Those that have begun are finished."""
        stories = [self._approved, self._timed, self._gathered, self._abandoned]
        due = []
        next_start = time.monotonic()
        with queued.Client(self._dsn) as self._client:
            while due or not done():
                if not done() and (not due or next_start < due[0][0]):
                    path = str(next(self._ledger.numbers))
                    heapq.heappush(due, (next_start, path, self._chance.choice(stories)(path)))
                    next_start = max(next_start, time.monotonic()) + _PAUSE_S
                if due:
                    at, path, story = heapq.heappop(due)
                    time.sleep(max(0, at - time.monotonic()))
                    with suppress(StopIteration):
                        heapq.heappush(due, (next(story) + time.monotonic(), path, story))

    def _moment(self):
        return self._chance.random() * self._chance.choice([0.02, 0.1, 0.5])

    def _approved(self, path):
        """Only its signal can wake it, which often comes while it is about to suspend."""
        depth, linger = self._chance.choice([(0, 0), (0, 0.15), (0, 0.15), (1, 0.05)])
        job_id = self._start(path, self._tree(depth, {}, timeout=None, linger=linger))
        if self._chance.random() < 0.3:
            yield from self._cancel_and_retry(path, job_id)
        yield from self._signal_twice(path, job_id)

    def _timed(self, path):
        """Its signal comes at about the end of its timeout."""
        job_id = self._start(path, self._tree(0, {}, timeout=self._chance.choice([0.02, 0.1])))
        yield from self._signal_twice(path, job_id)

    def _gathered(self, path):
        leaf = self._chance.choice([{}, {}, {"timeout": 0.02}, {"act": "raise"}])
        job_id = self._start(path, self._tree(self._chance.choice([1, 1, 2]), leaf))
        if self._chance.random() < 0.5:
            yield from self._cancel_and_retry(path, job_id)

    def _abandoned(self, path):
        """Its leaves wait for a signal that never comes, so only a cancellation ends them."""
        job_id = self._start(path, self._tree(self._chance.choice([1, 2]), {"timeout": None}))
        if self._chance.random() < 0.5:
            job_id = yield from self._cancel_and_retry(path, job_id)
        yield self._moment()
        self._cancel(path, job_id)

    def _tree(self, depth, leaf, **own):
        chance = self._chance
        node = {"linger": chance.choice([0, 0, 0.02]), **own}
        if depth:
            node["children"] = [
                self._tree(depth - 1, leaf, **(leaf if depth == 1 else {}))
                for _ in range(chance.choice([1, 2, 2]))
            ]
            node["act"] = chance.choice([None, "strict"])
        if not node.get("act") and chance.random() < 0.02:
            node["act"] = "crash"
        return node

    def _start(self, path, tree):
        key = f"flow:{path}"
        while True:
            with suppress(queued.DatabaseUnavailable, queued.CommitUnknown):
                job_id = self._client.enqueue("flow", {**tree, "path": path}, group_key=key)
                break
            if stored := _insist(self._client.jobs, group=key):
                job_id = min(job.id for job in stored)
                break
        self._ledger.shared.add(job_id)
        return job_id

    def _signal_twice(self, path, job_id):
        for data in ("one", "two"):
            yield self._moment()
            with suppress(queued.WrongState):
                if _insist(self._client.signal, job_id, "go", data):
                    self._ledger.first_signals.append((path, data, time.time()))

    def _cancel(self, path, job_id):
        self._ledger.cancelled_trees.add(path)
        _insist(self._client.cancel, job_id)

    def _cancel_and_retry(self, path, job_id):
        """Returns the id of the tree's latest root."""
        yield self._moment()
        self._cancel(path, job_id)
        yield self._moment()
        with suppress(queued.WrongState):
            return _insist(self._client.retry, job_id)
        return job_id


def _insist(call, *args, **kwargs):
    while True:
        with suppress(queued.DatabaseUnavailable, queued.CommitUnknown):
            return call(*args, **kwargs)
        time.sleep(0.1)
