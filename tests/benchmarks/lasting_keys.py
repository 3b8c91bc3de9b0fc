"""What millions of keys that `unique_for` still holds cost a producer."""

import statistics
import time
import uuid

import queued

from . import daemon, history
from .plan import Row, Section, Target

KEYS = 10_000_000
TURNS, ENQUEUES = 30, 200
KEY = "chr(31) || md5(n::text)"  # as it is stored for a producer that has no owner
HELD = "now() + interval '7 days'"
HOLD_KEYS = """
insert into queued.job_key (job_id, is_holder, is_debounce, name, key)
select id, true, false, name, unique_key from queued.job order by unique_key collate "C"
"""


def seconds_to_enqueue(client):
    began = time.monotonic()
    for _ in range(ENQUEUES):
        client.enqueue("noop", unique_key=uuid.uuid4().hex, unique_for="7d")
    return time.monotonic() - began


def beside_keys(lab):
    with lab.trial() as empty, lab.trial() as full:
        daemon.install(empty)
        daemon.install(full)
        history.write(full, lab.scaled(KEYS), "'noop'", key=KEY, unique_until=HELD)
        full.sql.execute(HOLD_KEYS)
        full.settle()
        key = full.value("select unique_key from queued.jobs where id = 1")
        with queued.Client(empty.dsn) as alone, queued.Client(full.dsn) as beside:
            if beside.enqueue("noop", unique_key=key, unique_for="7d") != 1:
                raise RuntimeError("A stored key was not held")
            turns = [(seconds_to_enqueue(alone), seconds_to_enqueue(beside)) for _ in range(TURNS)]
    return {
        "enqueues/s with no keys": ENQUEUES / statistics.median(first for first, _ in turns),
        "share of that rate": statistics.median(first / second for first, second in turns),
    }


SECTIONS = [
    Section(
        "lasting-keys",
        f"One producer commits random keys with unique_for, in {TURNS} turns of {ENQUEUES},"
        " to an empty database and to a full one.",
        [
            Row(
                f"beside {KEYS:,} keys",
                beside_keys,
                (Target("share of that rate", 0.9),),
                once=True,
            )
        ],
    )
]
