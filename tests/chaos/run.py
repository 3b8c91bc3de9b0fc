"""One chaos run: produce, break, drain, check.

The seed fixes the order of the faults and each producer's choices. It cannot fix their timing.
"""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import psutil

from tests.chaos import checker
from tests.chaos.cluster import Cluster
from tests.chaos.faults import DECK
from tests.chaos.flow_producer import FlowProducer
from tests.chaos.producers import Ledger, Producer

_PRODUCERS = 3
_JOBS_A_SECOND = 3000
_STRANDED_AFTER_S = 30
_FEWEST_SAMPLES = 40  # a shorter run is still warming up


class Sample(NamedTuple):
    """Of the daemon that lives through the whole run."""

    seconds: float
    jobs: int
    megabytes: float
    descriptors: int  # less those that lead to its children, whose number follows the load


@dataclass
class Report:
    broken: list[tuple[int | str, str]]
    faults: Counter
    states: Counter
    outcomes: Counter
    samples: list[Sample]
    starts: int
    neighbours_of_threads: int
    flows: Counter  # the jobs of trees, by state
    programs: Counter  # the jobs of the persistent program, by state
    ledger: Ledger

    @property
    def promises_broken(self):
        return {promise for promise, _ in self.broken}

    @property
    def judged_growth(self):
        return len(self.samples) >= _FEWEST_SAMPLES


def run(folder, *, seed, jobs, faults, deck=DECK, product=None, say=lambda text: None):
    chance = random.Random(seed)
    plan = []
    while len(plan) < faults:
        plan += chance.sample(deck, len(deck))
    del plan[faults:]
    ledger, samples = Ledger(), []

    with Cluster(folder, product) as cluster, ThreadPoolExecutor() as threads:
        cluster.start()
        cluster.ask(
            "insert into queued.pause (kind, name)"
            f" values ('tenant', '{checker.PAUSED_TENANT}') returning name"
        )
        veteran = psutil.Process(cluster.hosts[0].daemon.pid)
        began, allowed, over = time.monotonic(), 0, False

        def wanted():
            return min(allowed, int((time.monotonic() - began) * _JOBS_A_SECOND))

        dsn = cluster.producers_proxy.dsn
        producers = [
            threads.submit(Producer(number, seed, dsn, ledger).run, wanted, lambda: over)
            for number in range(_PRODUCERS)
        ]
        producers.append(threads.submit(FlowProducer(seed, dsn, ledger).run, lambda: over))
        try:
            for count, fault in enumerate(plan, 1):
                # Faults and jobs keep in step, give or take a few slow faults.
                allowed = min(jobs, jobs * (count + 5) // faults)
                _await_jobs(cluster, ledger, producers, jobs * (count - 1) // faults)
                say(f"{count:4} {len(ledger.accepted):9,} {fault.__name__}")
                fault(cluster, random.Random(f"{seed} fault {count}"))
                cluster.revive()
                samples += _sample(veteran, time.monotonic() - began, len(ledger.accepted))
            allowed = jobs
            _await_jobs(cluster, ledger, producers, jobs)
        finally:
            over = True
        for producer in producers:
            producer.result()
        _drain(cluster)
        rows = checker.read_rows(cluster.server.dsn)

    notes = checker.read_notes(cluster.app.folder / "trace")
    broken = list(checker.check(ledger, rows, notes, cluster.disruptions))
    broken += [(6, text) for text in cluster.surprises]
    return Report(
        [*broken, *(("leaks", text) for text in _growth(samples))],
        Counter(fault.__name__ for fault in plan),
        Counter(row.state for row in rows),
        Counter(attempt["outcome"] for row in rows for attempt in row.history or ()),
        samples,
        sum(note.event == "start" for own in notes.values() for note in own),
        checker.count_neighbours_of_threads(rows, notes),
        Counter(row.state for row in rows if row.path),
        Counter(row.state for row in rows if row.name.startswith("resident")),
        ledger,
    )


def _await_jobs(cluster, ledger, producers, count):
    def enough():
        for producer in producers:
            if producer.done():
                producer.result()
        return len(ledger.accepted) >= count

    cluster.app.until(enough, f"{count} jobs", timeout=120)


def _drain(cluster):
    """Waits for as long as the backlog shrinks, and then stops the daemons."""
    unfinished = (
        "select count(*) from (select name from queued.pending"
        f" where tenant <> '{checker.PAUSED_TENANT}' union all"
        " select name from queued.claimed, unnest(ids)) job where name not in ('unserved', 'tick')"
    )
    least, since = float("inf"), 0
    while left := cluster.ask(unfinished)[0][0]:
        cluster.revive()
        if left < least:
            least, since = left, time.monotonic()
        elif time.monotonic() > since + _STRANDED_AFTER_S:
            break
        time.sleep(0.1)
    for host in cluster.hosts:
        host.daemon.wait_for("daemon.ready")
        host.daemon.process.terminate()
    for host in cluster.hosts:
        if status := host.daemon.wait():
            cluster.surprises.append(f"Exit status {status} at the end:\n{host.daemon.story()}")


def _sample(process, seconds, jobs):
    try:
        descriptors = process.num_fds() - 5 * len(process.children())
        return [Sample(seconds, jobs, process.memory_info().rss / 2**20, descriptors)]
    except psutil.NoSuchProcess:  # which is reported as a daemon that ended unasked
        return []


def _growth(samples):
    """Compares the last quarter of the run with the second, as the first is the warm-up."""
    if len(samples) >= _FEWEST_SAMPLES:
        quarter = len(samples) // 4
        for measure, slack in (("megabytes", 10), ("descriptors", 4)):
            values = [getattr(sample, measure) for sample in samples]
            early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
            if late > early + slack:
                yield f"The daemon's {measure} grew from {early:.0f} to {late:.0f}."
