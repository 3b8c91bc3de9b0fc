"""A worker that runs one job on its caller's terminal, where a debugger can be used."""

from __future__ import annotations

import bdb
import faulthandler
import itertools
import logging
import os
import pickle
import sys
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from queued import integrations
from queued.model.options import as_text
from queued.model.outcome import Kind
from queued.model.results import json_of
from queued.protocol.foreground import Answer, Request
from queued.protocol.steps import CALL, SIGNAL, SLEEP, Step, Stored
from queued.system import processes
from queued.system.printable import visible
from queued.worker.loading import loader
from queued.worker.main import bind_to_supervisor
from queued.worker.programs.answers import WAIT_IS_OVER
from queued.worker.running.fake_daemon import FakeDaemon
from queued.worker.running.memory_steps import MemoryStepStore
from queued.worker.running.standalone import run_attempt

_MAX_PAYLOAD_SHOWN = 200
_MAX_CHILDREN_SHOWN = 20


def main(exchange_fd: str) -> None:
    """The descriptor is a file that holds the request, and is overwritten with the answer."""
    bind_to_supervisor()
    faulthandler.enable(2)
    del sys.argv[1:]
    pid = os.getpid()
    os.set_inheritable(int(exchange_fd), False)
    with open(int(exchange_fd), "r+b", buffering=0) as exchange:
        request = pickle.loads(exchange.readall())
        exchange.seek(0)
        exchange.truncate()
        try:
            answer = _run(request)
        except KeyboardInterrupt:
            answer = Answer(interrupted=True)
        if os.getpid() != pid:  # A handler's child has returned from the handler.
            os._exit(0)
        pickle.dump(answer, exchange, protocol=5)
    if answer.interrupted:  # A command has its own process group, which Ctrl-C does not reach.
        processes.kill_descendants()
    integrations.flush()


def _run(request: Request) -> Answer:
    new_ids = itertools.count(-1, -1)  # No stored job has such an id.
    steps = _PrintingStepStore(request.history, new_ids, _show_children)
    steps.skips_sleeps = request.skips_sleeps
    # A program cannot go on from a wait, so it starts again, as under a daemon.
    while (answer := _run_once(request, steps)).outcome is WAIT_IS_OVER:
        request.jobs.details[0] = {**(request.jobs.details[0] or {}), "has_steps": True}
    return answer


def _run_once(request: Request, steps: MemoryStepStore) -> Answer:
    [name] = request.jobs.names
    handlers, problems = loader.load_handlers(request.load, _write_output)
    if name not in handlers:
        return Answer(load_problem=problems[name])
    _show_log_records()
    daemon = FakeDaemon(
        steps,
        on_progress=_ProgressPrinter().show,
        on_enqueue=_show_enqueue,
        folder=request.load.daemon_folder,
    )
    outcome, exception = run_attempt(handlers[name], request.jobs, daemon)
    if isinstance(exception, (KeyboardInterrupt, bdb.BdbQuit)):
        return Answer(interrupted=True)
    if program := loader.program_of(handlers):
        program.close()
    if request.post_mortem and exception is not None and outcome.kind is Kind.FAILED:
        import pdb

        print("\n".join(map(visible, str(outcome.diagnostics).splitlines())), file=sys.stderr)
        pdb.post_mortem(exception.__traceback__)
        outcome = outcome._replace(diagnostics=None)
    return Answer(outcome, steps=daemon.steps.added)


def _write_output(data: bytes, stream: str, *, of_job: bool = True) -> None:
    buffer = getattr(sys, stream).buffer
    buffer.write(data)
    buffer.flush()


def _show_log_records() -> None:
    """Called after the imports, so that an application's own set-up of logging stands."""
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    own = logging.getLogger("queued.job")
    own.disabled = False
    own.setLevel(logging.DEBUG)


class _PrintingStepStore(MemoryStepStore):
    def load(self, job_id: int) -> list[Step]:
        return [
            step._replace(sleep_s=0) if step.kind == SLEEP and self.skips_sleeps else step
            for step in (*super().load(job_id), *self.added)
        ]

    def store(self, batch: int, job_id: int, steps: Sequence[Step]) -> Stored:
        stored = super().store(batch, job_id, steps)
        if (step := stored.step).kind == SLEEP and self.skips_sleeps:
            _note(f"Would sleep: {step.name}, for {timedelta(seconds=step.sleep_s or 0)}")
        elif step.result is not None and step.kind in (CALL, SIGNAL):
            kind = step.kind.capitalize()
            _note(f"{kind} {step.name}: {json_of(step.result)[:_MAX_PAYLOAD_SHOWN]}")
        return stored


class _ProgressPrinter:
    """Shows each new phase and each whole percent once."""

    def __init__(self) -> None:
        self._shown: str | None = None

    def show(self, phase: str | None, percent: float | None) -> None:
        text = " ".join(filter(None, (phase, None if percent is None else f"{int(percent)}%")))
        if text != self._shown:
            self._shown = text
            _note(f"Progress: {text}")


def _show_enqueue(_id: int, name: str, payload: str, options: dict[str, Any]) -> None:
    _note(f"Would enqueue: {_job_text(name, payload, as_text(options))}")


def _show_children(step: str, children: list[tuple[int, str, str, dict[str, str]]]) -> None:
    for _, name, payload, options in children[:_MAX_CHILDREN_SHOWN]:
        _note(f"Would start a child of {step}: {_job_text(name, payload, options)}")
    if len(children) > _MAX_CHILDREN_SHOWN:
        _note(f"Would start {len(children):,} children of {step} in all.")


def _job_text(name: str, payload: str, options: dict[str, str]) -> str:
    given = "".join(f" {option}={text}" for option, text in options.items())
    return f"{name} {payload[:_MAX_PAYLOAD_SHOWN]}{given}"


def _note(text: str) -> None:
    print(visible(text), file=sys.stderr)
