"""Runs queued in a trial, and times a backlog through it in either of two ways."""

import json
import signal
import sys
import time
from functools import partial

import psutil

import queued

from .costs import CpuMeter
from .lab import PROGRAMS
from .programs import tally

QUEUED = (sys.executable, "-m", "queued")


def toml_lines(settings):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())


def handler(name, function=None, **settings):
    return f"[handlers.{name}]\n" + toml_lines({"call": f"handlers:{function or name}"} | settings)


NOOP = handler("noop")


def install(trial, config=NOOP, **settings):
    """Write ./queued.toml, with `settings` in its [daemon] table, and create the schema."""
    (trial.folder / "queued.toml").write_text(
        f'[daemon]\nstate_dir = "state"\npython_path = [{json.dumps(str(PROGRAMS))}]\n'
        f"{toml_lines(settings)}"
        f"[defaults]\nenv = {{ BENCH_TALLY = {json.dumps(str(trial.folder))} }}\n{config}"
    )
    trial.run(*QUEUED, "migrate")


def start(trial):
    process = trial.start(*QUEUED, "run", stop_with=signal.SIGTERM)
    log = trial.logs[process]
    trial.wait_until("the daemon was ready", lambda: "daemon.ready" in log.read_text())
    trial.daemons.append(psutil.Process(process.pid))
    return trial.daemons[-1]


def unfinished(trial, first_id=0):
    # In id order, so that the primary key skips any older jobs that are meant to stay.
    query = """
        select exists (select from queued.claimed)
            or (select id from queued.pending where id >= %s order by id limit 1) is not null
    """
    return trial.value(query, first_id)


def enqueue(connection, jobs, name="noop", payload=lambda n: {"n": n}, **options):
    """Add jobs in the connection's transaction, and return their ids."""
    client, ids = queued.Client(connection.info.dsn), []  # It opens no connection of its own.
    for start in range(0, jobs, 5000):
        payloads = [payload(n) for n in range(start, min(start + 5000, jobs))]
        ids += client.enqueue_many(name, payloads, connection=connection, **options)
    return ids


def enqueue_with_keys(option, connection, jobs, keys):
    query = (
        f"select queued.enqueue('noop', '{{}}', {option} => 'key:' || mod(n, %s))"
        " from generate_series(1, %s) n"
    )
    return [id for (id,) in connection.execute(query, (keys, jobs))]


def drain_cold(trial, ids):
    """The figures from a new daemon's first handler to its last stored outcome."""
    start(trial)
    figures = time_drain(trial, len(ids), partial(unfinished, trial, min(ids)))
    _check_outcomes(trial, ids)
    return figures


def drain_warm(trial, jobs, fill=enqueue, warm_up=None, failing=0.0):
    """The figures from the commit of a backlog, with daemons that have their workers running."""
    connection = trial.connect()
    for size in (warm_up or max(10, jobs // 10), jobs):
        earlier = tally.count(trial.folder)
        connection.execute("select")  # This begins the transaction, which `fill` may nest in.
        ids = fill(connection, size)
        is_unfinished = partial(unfinished, trial, min(ids))
        trial.sql.execute("checkpoint")
        connection.commit()
        figures = time_drain(trial, len(ids), is_unfinished, earlier, time.monotonic())
        _check_outcomes(trial, ids, failing)
    return figures


def time_drain(trial, jobs, is_unfinished, earlier=0, began=None):
    """Wait for any queue to run `jobs` more than `earlier`. The clock runs from `began`,
    or else from the first job.
    """
    trial.wait_until("a job had run", lambda: tally.count(trial.folder) > earlier)
    cpu = CpuMeter(trial)
    stored = trial.wait_for_outcomes(earlier + jobs, is_unfinished)
    return {"jobs/s": jobs / (stored - (began or tally.first_start(trial.folder)))} | cpu.figures()


def _check_outcomes(trial, ids, failing=0.0):
    query = "select count(*) from queued.outcome where id >= %s and state = 'completed'"
    completed = trial.value(query, min(ids))
    if abs(completed - len(ids) * (1 - failing)) >= 1:
        raise RuntimeError(f"{completed:,} of {len(ids):,} jobs completed")
