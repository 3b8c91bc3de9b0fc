"""Runs queued in a trial, and times a backlog through it in either of two ways."""

import json
import signal
import sys
import time

import queued

from .lab import PROGRAMS
from .programs import tally

QUEUED = (sys.executable, "-m", "queued")


def handler(name, function=None, **settings):
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    return "\n".join([f"[handlers.{name}]", f'call = "handlers:{function or name}"', *lines, ""])


NOOP = handler("noop")


def install(trial, config=NOOP):
    """Write ./queued.toml, where all but `config` is at its default, and create the schema."""
    (trial.folder / "queued.toml").write_text(
        f'[daemon]\nstate_dir = "state"\npython_path = [{json.dumps(str(PROGRAMS))}]\n'
        f"[defaults]\nenv = {{ BENCH_TALLY = {json.dumps(str(trial.folder))} }}\n{config}"
    )
    trial.run(*QUEUED, "migrate")


def start(trial):
    process = trial.start(*QUEUED, "run", stop_with=signal.SIGTERM)
    log = trial.logs[process]
    trial.wait_until("the daemon was ready", lambda: "daemon.ready" in log.read_text())
    return process


def unfinished(trial, first_id=0):
    # In id order, so that the primary key skips any older jobs that are meant to stay.
    return trial.value("select true from queued.live where id >= %s order by id limit 1", first_id)


def enqueue(connection, jobs, name="noop", payload=lambda n: {"n": n}, **options):
    """Add jobs in the connection's transaction, and return their ids."""
    client, ids = queued.Client(connection.info.dsn), []  # It opens no connection of its own.
    for start in range(0, jobs, 5000):
        payloads = [payload(n) for n in range(start, min(start + 5000, jobs))]
        ids += client.enqueue_many(name, payloads, connection=connection, **options)
    return ids


def drain_cold(trial, ids):
    """Jobs a second from a new daemon's first handler to its last stored outcome."""
    start(trial)
    stored = _finish(trial, ids, len(ids))
    return len(ids) / (stored - tally.first_start(trial.folder))


def drain_warm(trial, jobs, fill=enqueue, warm_up=None, failing=0.0):
    """Jobs a second from the commit of a backlog, with daemons that have their workers running."""
    connection = trial.connect()
    for size in (warm_up or max(10, jobs // 10), jobs):
        earlier = tally.count(trial.folder)
        ids = fill(connection, size)
        trial.sql.execute("checkpoint")
        connection.commit()
        began = time.monotonic()
        stored = _finish(trial, ids, earlier + len(ids), failing)
    return len(ids) / (stored - began)


def _finish(trial, ids, runs, failing=0.0):
    first = min(ids)
    stored = trial.wait_for_outcomes(runs, lambda: unfinished(trial, first))
    query = "select count(*) from queued.jobs where id >= %s and state = 'completed'"
    completed = trial.value(query, first)
    if abs(completed - len(ids) * (1 - failing)) >= 1:
        raise RuntimeError(f"{completed:,} of {len(ids):,} jobs completed")
    return stored
