"""A worker's life: load the handlers, say so, and run batches until the supervisor hangs up."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
from typing import Any

from queued import wire
from queued.errors import ConfigError
from queued.system import processes, sandbox
from queued.worker import loading, responses
from queued.worker.capture import Capture
from queued.worker.channel import Channel, abandon
from queued.worker.command import Command
from queued.worker.runner import Runner

_PARENT_DIED = signal.SIGRTMIN + 5


def main(orders_fd: str, events_fd: str) -> None:
    signal.signal(_PARENT_DIED, abandon)
    processes.adopt_orphans(on_parent_death=_PARENT_DIED)
    faulthandler.enable(2)  # a segfault's traceback ends up in the job's diagnostics
    del sys.argv[1:]
    channel = Channel(int(orders_fd), int(events_fd))
    capture = Capture(channel)
    capture.take_streams()
    while (orders := channel.receive()) == []:
        pass
    if orders is None:
        return
    [load] = orders
    handlers, problems = _load(load, capture)
    capture.take_logging()
    capture.finish(None)
    kinds = {name: handler.is_async for name, handler in handlers.items()}
    channel.send(wire.READY, kinds, problems, processes.resident_bytes(os.getpid()))
    _serve(Runner(channel, capture, handlers, load["folder"]))


def _load(
    load: dict[str, Any], capture: Capture
) -> tuple[dict[str, loading.Loaded], dict[str, str]]:
    handlers, problems = {}, {}
    sys.path[:0] = load["path"]
    loading.cache_only_settled_code()
    try:
        os.chdir(load["directory"])
        if load["setup"]:
            loading.resolve(load["setup"])()
    except BaseException as error:
        problem = f"its set-up failed: {_problem(error, load['path'])}"
        return {}, dict.fromkeys(load["handlers"], problem)
    for name, (call, arguments, retry_on) in load["handlers"].items():
        try:
            if call:
                handlers[name] = loading.adapt(loading.resolve(call), tuple(retry_on))
            else:
                handlers[name] = loading.load_command(Command(arguments, capture.say))
        except BaseException as error:
            problems[name] = _problem(error, load["path"])
    return handlers, problems


def _problem(error: BaseException, folders: list[str]) -> str:
    if isinstance(error, ConfigError):
        return str(error)
    places = [
        line.strip()
        for line in responses.explain(error).splitlines()
        if line.startswith("  File ") and "importlib" not in line
    ]
    problem = responses.describe(error) + (f" ({places[-1]})" if places else "")
    missing = isinstance(error, ModuleNotFoundError)
    hint = sandbox.for_code(*folders) if missing else sandbox.for_exception(error)
    return f"{problem}.{hint}".removesuffix(".") if hint else problem


def _serve(runner: Runner) -> None:
    runs_commands = any(isinstance(each.call, Command) for each in runner.handlers.values())

    def on_sigterm(*_: object) -> None:
        runner.terminated = True
        if runner.capture.sync_job is None:
            _die_of_sigterm()
        elif not runs_commands:  # a command gets a SIGTERM of its own, and is waited for
            raise SystemExit("terminated")  # so that the handler's `finally` blocks run

    signal.signal(signal.SIGTERM, on_sigterm)
    while (orders := runner.channel.receive()) is not None:
        for _, batch, deadline, is_async, jobs in orders[:1]:
            if is_async:
                from queued.worker.concurrent import Concurrent

                return Concurrent(runner).serve(orders)
            runner.run(batch, deadline, jobs)
            if runner.terminated:
                _die_of_sigterm()


def _die_of_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
