"""100,000 schedules made at run time: while none is due, and when all are."""

import time
from functools import partial

import queued

from . import daemon, idle
from .plan import Row, Section, Target

SCHEDULES = 100_000
COPY = """
    insert into queued.schedule
    select (jsonb_populate_record(s, jsonb_build_object('name', 's' || n))).*
    from queued.schedule s, generate_series(2, %s) n
"""
MAKE_DUE = """
    update queued.schedule
    set last_slot = last_slot - interval '1 year', next_slot = next_slot - interval '1 year'
"""
ANY_DUE = "select min(next_slot) < now() from queued.schedule where definition is null"


def add_schedules(trial):
    with queued.Client(trial.dsn) as client:
        client.schedules.put("s1", "noop", cron="@yearly", timezone="Europe/Madrid")
    trial.sql.execute(COPY, (trial.lab.scaled(SCHEDULES),))
    trial.settle()


def all_due(lab):
    count = lab.scaled(SCHEDULES)
    with lab.trial() as trial, queued.Client(trial.dsn) as client:
        other = "[queues.other]\n" + daemon.handler("other", "noop", queue="other")
        daemon.install(trial, daemon.NOOP + other)
        add_schedules(trial)
        daemon.start(trial)
        client.wait(client.enqueue("other"), 30)
        trial.sql.execute(MAKE_DUE)
        waits = []

        def all_have_fired():
            enqueued_at = time.monotonic()
            client.wait(client.enqueue("other"), 30)
            waits.append(time.monotonic() - enqueued_at)
            return not trial.value(ANY_DUE)

        trial.wait_until("every schedule had fired", all_have_fired)
        jobs, seconds = trial.sql.execute(
            "select count(*), date_part('epoch', max(created_at) - min(created_at))"
            " from queued.job where name = 'noop'"
        ).fetchone()
        if jobs != count:
            raise RuntimeError(f"{count:,} schedules made {jobs:,} jobs")
        return {"slots/s": count / seconds, "ms for another job, at worst": 1000 * max(waits)}


SECTIONS = [
    Section(
        "schedules",
        "100,000 cron schedules made at run time. The first row is measured as in `idle`. In the "
        "second, jobs of another queue are timed from their enqueue to their stored outcome.",
        [
            Row("none is due", partial(idle.idle, prepare=add_schedules), idle.TARGETS, once=True),
            Row(
                "all are due at once",
                all_due,
                (Target("ms for another job, at worst", 1000, at_most=True),),
                once=True,
            ),
        ],
    )
]
