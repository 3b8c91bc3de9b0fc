"""Starts a worker for one job, with the handler's own settings and this process's terminal."""

from __future__ import annotations

import pickle
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from queued.config.locate import Database
from queued.config.settings import Config
from queued.errors import ConfigError
from queued.model.outcome import Kind, Outcome
from queued.protocol.foreground import Answer, Request
from queued.protocol.history import History
from queued.protocol.jobs import JobList
from queued.protocol.steps import Step
from queued.supervisor.children import BOOT
from queued.supervisor.workers.environment import Environment
from queued.supervisor.workers.pool import explain
from queued.system import processes
from queued.system.memory_file import memory_file


def run_in_foreground(
    config: Config,
    database: Database | None,
    jobs: JobList,
    history: History,
    *,
    post_mortem: bool = False,
    skips_sleeps: bool = True,
    stdout: int | None = None,
    on_step: Callable[[Step], None] = lambda _: None,
) -> Outcome:
    """Runs one attempt of the only job. Raises KeyboardInterrupt if the user has ended it.

    `on_step` gets each new step when the attempt is over.
    """
    handler = config.handlers[jobs.names[0]]
    environment = Environment.of(handler)
    with tempfile.TemporaryDirectory() as folder, open(memory_file(), "w+b", 0) as exchange:
        load = environment.load_order(config, [handler], Path(folder), is_check=False)
        pickle.dump(Request(load, jobs, post_mortem, history, skips_sleeps), exchange, protocol=5)
        exchange.seek(0)
        fd = exchange.fileno()
        command = [str(config.daemon.python), "-u", BOOT, "queued.worker.foreground", str(fd)]
        variables = environment.process_variables(config, database, Path(folder))
        status = subprocess.call(command, env=variables, pass_fds=[fd], stdout=stdout)
        exchange.seek(0)
        written = exchange.read()
    answer = pickle.loads(written) if written else None
    if not isinstance(answer, Answer):
        return Outcome(Kind.CRASHED, error=f"The worker {processes.describe_exit(status)}")
    for step in answer.steps:
        on_step(step)
    if answer.interrupted:
        raise KeyboardInterrupt
    if answer.outcome is None:
        raise ConfigError(explain(handler, str(answer.load_problem)))
    if answer.outcome.kind is Kind.UNSTARTED:
        raise ConfigError(explain(handler, str(answer.outcome.error)))
    return answer.outcome
