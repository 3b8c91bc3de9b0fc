"""Sixteen producers at once, against the same call with a NOTIFY in every commit."""

import re
from functools import partial

from . import daemon
from .plan import Row, Section, Target

ENQUEUE = "select queued.enqueue('noop', '{}')"
BASELINE = "with a NOTIFY in every commit"


def produce(statement, lab):
    with lab.trial() as trial:
        daemon.install(trial)
        daemon.start(trial)
        (trial.folder / "script.sql").write_text(statement)
        report = trial.run(
            *("pgbench", "--no-vacuum", "--protocol=prepared", "--client=16", "--jobs=2"),
            *(f"--time={lab.scaled(3, at_least=1)}", "--file=script.sql"),
        )
        jobs = int(re.search(r"actually processed: (\d+)", report)[1])
        trial.wait_for_outcomes(jobs, partial(daemon.unfinished, trial))
        return {"jobs/s": float(re.search(r"tps = ([\d.]+)", report)[1])}


SECTIONS = [
    Section(
        "producers",
        "16 pgbench clients, one job a commit, with the daemon running the jobs.",
        [
            Row("queued.enqueue", partial(produce, ENQUEUE), (Target("jobs/s", 2, BASELINE),)),
            Row(BASELINE, partial(produce, f"{ENQUEUE}, pg_notify('bench', '')")),
        ],
        BASELINE,
    )
]
