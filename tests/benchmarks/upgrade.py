"""How long `queued migrate` takes from schema 1, and how long it makes a producer wait."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.released import Released

from . import daemon
from .plan import Row, Section, Target

# One job in a hundred has failed, after three attempts.
SEED = """
insert into queued.history (id, created_at, run_at, started_at, finished_at, claim, state,
    left_state, priority, attempts, max_attempts, duration_ms, name, host, payload, result)
select n, at, at, at, at, n / 100, case when n %% 100 = 0 then 'failed' else 'completed'
    end::queued.state, 'running', 0, case when n %% 100 = 0 then 3 else 1 end, 3, 1.5,
    'handler-' || n %% 30, 'host', ('{"user": ' || n || ', "template": "welcome"}')::json,
    '{"sent": true}'
from generate_series(1, %s) n, lateral (select now() - interval '1 day' + n * interval '1 ms') t(at)
"""


def _produce(connection, stop):
    """Enqueue until told to stop, and return how long each call took."""
    seconds = []
    while not stop.wait(0.01):
        began = time.monotonic()
        connection.execute("select queued.enqueue('during')")
        seconds.append(time.monotonic() - began)
    return seconds


def upgrade(lab):
    jobs = lab.scaled(5_000_000)
    with lab.trial() as trial:
        (folder := trial.folder / "released").mkdir()
        trial.sql.execute(Released(folder).schema)
        trial.sql.execute(SEED, [jobs])
        trial.value("select setval('queued.live_id_seq', %s)", jobs)
        trial.settle()
        stop = threading.Event()
        with ThreadPoolExecutor(1) as threads:
            producer = threads.submit(_produce, trial.connect(autocommit=True), stop)
            began = time.monotonic()
            try:
                trial.run(*daemon.QUEUED, "migrate")
                took = time.monotonic() - began
            finally:
                stop.set()
        waits = producer.result()
        if (stored := trial.value("select count(*) from queued.jobs")) != jobs + len(waits):
            raise RuntimeError(f"Expected {jobs + len(waits):,} jobs, and found {stored:,}")
        return {"s": took, "longest enqueue, s": max(waits)}


SECTIONS = [
    Section(
        "upgrade",
        "`queued migrate` from schema 1, beside a producer. A client gives up after 30 s.",
        [
            Row(
                "5,000,000 finished jobs",
                upgrade,
                (Target("longest enqueue, s", 30, at_most=True),),
                once=True,
            )
        ],
    )
]
