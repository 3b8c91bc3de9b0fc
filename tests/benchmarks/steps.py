"""Durable steps: their rate beside DBOS, and how the time of one job grows with its steps."""

import time
from functools import partial

import queued

from . import daemon, install
from .lab import PROGRAMS
from .plan import Row, Section, Target

DBOS = "DBOS"
SHORT = "a job of 1,000 steps"
AT_ONCE = 4
_CONFIG = daemon.handler("steps") + f"[queues.default]\nconcurrency = {AT_ONCE}\n"


def _results(trial, payloads):
    """The results of the jobs, and the seconds that they took, after a warm-up of each slot."""
    daemon.install(trial, _CONFIG)
    daemon.start(trial)
    with queued.Client(trial.dsn) as client:
        for each in ([{"steps": 100}] * AT_ONCE, payloads):
            began = time.monotonic()
            ids = client.enqueue_many("steps", each)
            trial.wait_until("the jobs had ended", partial(_has_ended, trial))
            seconds = time.monotonic() - began
        jobs = [client.get(job_id) for job_id in ids]
    stored = trial.value("select count(*) from queued.step where job_id = any(%s)", ids)
    wanted = sum(each["steps"] + ("resume" in each) for each in payloads)
    if stored != wanted or any(job.state != "completed" for job in jobs):
        raise RuntimeError(f"{stored:,} of {wanted:,} steps were stored: {jobs}")
    return [job.result for job in jobs], seconds


def _has_ended(trial):
    return not daemon.unfinished(trial)


def rate(lab):
    steps = lab.scaled(2500)
    with lab.trial() as trial:
        _, seconds = _results(trial, [{"steps": steps}] * AT_ONCE)
    return {"steps/s": AT_ONCE * steps / seconds}


def dbos_rate(lab):
    steps, python = lab.scaled(2500), install.dbos_python()
    with lab.trial() as trial:
        seconds = float(trial.run(python, PROGRAMS / "with_dbos.py", str(AT_ONCE), str(steps)))
    return {"steps/s": AT_ONCE * steps / seconds}


def long_job(steps, lab):
    steps = lab.scaled(steps)
    with lab.trial() as trial:
        [(first_s, resumed_s)], _ = _results(trial, [{"steps": steps, "resume": True}])
    return {"steps/s": steps / first_s, "resumed steps/s": steps / resumed_s}


SECTIONS = [
    Section(
        "steps",
        "Four jobs at once, each of 2,500 steps that return a number. Each step is committed.",
        [Row("queued", rate, (Target("steps/s", 2, DBOS),)), Row(DBOS, dbos_rate)],
        DBOS,
    ),
    Section(
        "long-workflows",
        "One job runs its steps, sleeps, and then passes over them. Equal rates mean linear time.",
        [
            Row(SHORT, partial(long_job, 1000)),
            Row(
                "a job of 10,000 steps",
                partial(long_job, 10_000),
                (Target("steps/s", 0.8, SHORT), Target("resumed steps/s", 0.8, SHORT)),
            ),
        ],
        SHORT,
    ),
]
