"""Filling slots and replacing workers, for an application that is slow to import."""

import signal
import time
from functools import partial

import psutil

from . import daemon, install
from .contenders import Celery
from .costs import family
from .lab import PROGRAMS
from .plan import Row, Section, Target
from .programs import tally

REPLACEMENTS = 10


def run_queued(preload, trial, task, jobs, slots, max_jobs=None):
    """Starts on a backlog, and returns the main process and when it was started."""
    handler = daemon.handler(
        task, call=f"django_site:{task}", setup="django_site:setup", preload=preload
    )
    daemon.install(
        trial,
        f"[queues.default]\nconcurrency = {slots}\n{handler}",
        python=str(install.site_python()),
        max_jobs_per_worker=max_jobs or "none",
    )
    daemon.enqueue(trial.sql, jobs, task)
    return trial.start(*daemon.QUEUED, "run", stop_with=signal.SIGTERM), time.monotonic()


def run_celery(trial, task, jobs, slots, max_jobs=None):
    Celery("defaults").install(trial)
    program = (install.site_python(), PROGRAMS / "django_site_with_celery.py")
    trial.run(*program, task, str(jobs))
    options = [f"--max-tasks-per-child={max_jobs}"] if max_jobs else []
    return trial.start(*program, "work", f"--concurrency={slots}", *options), time.monotonic()


def use_site(trial):
    trial.env["PYTHONPATH"] += f":{install.site()}"


def fill(lab, run, slots):
    with lab.trial() as trial:
        use_site(trial)
        process, began = run(trial, "hold", slots, slots)
        trial.wait_until("a job had run", lambda: tally.count(trial.folder))
        trial.wait_until("the slots were full", lambda: tally.count(trial.folder) == slots)
        starts = tally.starts(trial.folder)
        pss = sum(p.memory_full_info().pss for p in family(psutil.Process(process.pid)))
        (trial.folder / "release").touch()
        return {
            f"{slots} slots: s from launch": starts[-1] - began,
            f"{slots} slots: s from first job": starts[-1] - starts[0],
            f"{slots} slots: MB PSS": pss / 1e6,
        }


def replace(lab, run):
    with lab.trial() as trial:
        use_site(trial)
        run(trial, "once", REPLACEMENTS + 1, slots=1, max_jobs=1)
        trial.wait_until("the jobs had run", lambda: tally.count(trial.folder) > REPLACEMENTS)
        starts = tally.starts(trial.folder)
        if len(starts) != REPLACEMENTS + 1:
            raise RuntimeError(f"The jobs ran in {len(starts)} workers")
        return {"ms to replace": 1000 * (starts[-1] - starts[0]) / REPLACEMENTS}


def measure(run, sizes, lab):
    figures = {}
    for slots in sizes:
        figures |= fill(lab, run, slots)
    return figures | replace(lab, run)


SECTIONS = [
    Section(
        "preload",
        "A Wagtail site with pandas and scikit-learn, started on a backlog of jobs that keep their"
        " slots. A replacement is from one job's start to the next, with one job for each worker.",
        [
            Row(
                "queued, no preload", partial(measure, partial(run_queued, False), [16]), once=True
            ),
            Row(
                "queued, preload = true",
                partial(measure, partial(run_queued, True), [16, 64]),
                (Target("64 slots: s from first job", 1, at_most=True),),
            ),
            Row("Celery, prefork", partial(measure, run_celery, [16, 64])),
        ],
    )
]
