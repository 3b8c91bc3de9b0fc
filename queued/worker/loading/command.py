"""Runs a program as a handler: the payload on its standard input, its answers on descriptor 3."""

from __future__ import annotations

import json
import os
import select
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any

from queued.errors import InvalidValue, WrongState
from queued.model.calling_job import INHERITED_VARIABLE
from queued.model.meta import TRACE_KEYS
from queued.model.outcome import Kind, Outcome, Response
from queued.model.values import MAX_BYTES
from queued.system import processes, sandbox
from queued.system.memory_file import memory_file
from queued.system.os_text import encodable, encodable_variables
from queued.worker import responses
from queued.worker.context.job_context import JobContext

EX_TEMPFAIL = 75
_STDERR_KEPT_BYTES = 8000
_DEFAULT_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these, and a child inherits it


class Command:
    def __init__(self, arguments: list[str], write_output: Callable[[bytes, str], None]) -> None:
        self.arguments = list(map(encodable, arguments))
        self._write_output = write_output
        self._environment = {k: v for k, v in os.environ.items() if k.lower() not in TRACE_KEYS}

    def __call__(self, payload: str, job: JobContext) -> Outcome:
        """The payload is passed on as it was stored."""
        answers = _Answers(job)
        stderr = bytearray()

        def on_stderr(data: bytes) -> None:
            self._write_output(data, "stderr")
            stderr[:] = (stderr + data)[-_STDERR_KEPT_BYTES:]

        sinks = (lambda data: self._write_output(data, "stdout"), on_stderr, answers.feed)
        with ExitStack() as stack:
            readers: dict[int, Callable[[bytes], None]] = {}
            with ExitStack() as theirs:
                inherited = [_file_with(payload, theirs).fileno()]
                for sink in sinks:
                    reading, writing = os.pipe()
                    stack.callback(os.close, reading)
                    theirs.callback(os.close, writing)
                    readers[reading] = sink
                    inherited.append(writing)
                environment = self._environment_for(job, stack)
                try:
                    pid = self._spawn(environment, inherited)
                except OSError as error:  # As during a deploy. It is not this job's fault.
                    problem = f"it could not be started: {error}.{sandbox.for_exception(error)}"
                    return Outcome(Kind.UNSTARTED, error=problem.removesuffix("."))
            status = _read_until_exit(pid, readers)
        answers.feed(b"\n")
        return _outcome_of(status, answers, stderr.decode(errors="replace"), self.arguments)

    def _spawn(self, environment: dict[str, str], inherited: list[int]) -> int:
        return os.posix_spawnp(
            self.arguments[0],
            self.arguments,
            encodable_variables(environment),
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate(inherited)],
            setpgroup=0,
            setsigdef=_DEFAULT_SIGNALS,
        )

    def _environment_for(self, job: JobContext, stack: ExitStack) -> dict[str, str]:
        environment = {
            "PGAPPNAME": f"queued job {job.id}",  # See is_successor.sql.
            **self._environment,
            "QUEUED_JOB_ID": str(job.id),
            "QUEUED_JOB_NAME": job.name,
            "QUEUED_ATTEMPT": str(job.attempt),
            "QUEUED_CANCEL_FILE": job.cancel_file,
            "QUEUED_TENANT": job.tenant or "",
            "QUEUED_GROUP_KEY": job.group_key or "",
            "QUEUED_META": json.dumps(job.meta),
            INHERITED_VARIABLE: json.dumps(job.inherited_options),
            **{key.upper(): job.meta[key] for key in TRACE_KEYS if key in job.meta},
        }
        if job.results or job.failed_parents:
            environment["QUEUED_RESULTS_FILE"] = _json_path(job.results, stack)
            environment["QUEUED_FAILED_PARENTS_FILE"] = _json_path(job.failed_parents, stack)
        environment["QUEUED_STEPS_FILE"] = _json_path(job.stored_steps, stack)
        return environment


def _json_path(value: object, stack: ExitStack) -> str:
    """The path at which a command can read the value as JSON."""
    return f"/proc/{os.getpid()}/fd/{_file_with(json.dumps(value), stack).fileno()}"


def _file_with(text: str, stack: ExitStack) -> IO[bytes]:
    """A file in memory. Unlike a pipe, it needs no reader."""
    file = stack.enter_context(open(memory_file(), "w+b"))  # noqa: SIM115
    file.write(text.encode() + b"\n")
    file.seek(0)
    return file


def _read_until_exit(pid: int, readers: dict[int, Callable[[bytes], None]]) -> int:
    """Reads until the program exits, ends what it has left behind, and returns its status."""
    exited = processes.pidfd_open(pid)
    poller = select.poll()
    for fd in (exited, *readers):
        poller.register(fd, select.POLLIN)
    status = None
    try:
        while ready := poller.poll(None if status is None else 0):
            for fd, _ in ready:
                if fd == exited:
                    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                    _end_leftovers()
                elif data := os.read(fd, 65536):
                    readers[fd](data)
                    continue
                poller.unregister(fd)
    finally:
        os.close(exited)
    assert status is not None
    return status


def _end_leftovers() -> None:
    """A worker for commands has no other children, and adopts every orphan."""
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        while True:
            processes.kill_descendants()
            os.waitpid(-1, 0)


class _Answers:
    def __init__(self, job: JobContext) -> None:
        self._job = job
        self._unread = bytearray()
        self._lines = 0
        self.outcome: Outcome | None = None
        self.malformed: str | None = None

    def feed(self, data: bytes) -> None:
        if self.malformed:
            return
        self._unread += data
        try:
            if b"\n" in data:
                *lines, self._unread = self._unread.split(b"\n")
                for line in lines:
                    if line.strip():
                        self._take(json.loads(line))
                    self._lines += 1
            elif len(self._unread) > 2 * MAX_BYTES:
                raise InvalidValue("it is longer than 32 MiB")
        except (ValueError, TypeError, RecursionError, WrongState) as error:
            self.malformed = f"Line {self._lines + 1} on descriptor 3 is malformed: {error}"

    def _take(self, answer: Any) -> None:
        if not isinstance(answer, dict):
            raise InvalidValue("it is not a JSON object")
        if isinstance(answer.get("success"), bool):
            self.outcome = responses.returned(answer)
        elif "wait" in answer and answer.keys() <= {"wait", "message", "data"}:
            delay = responses.delay_from(answer["wait"])
            waiting = Response(Kind.WAITING, answer.get("message"), answer.get("data"), delay=delay)
            self.outcome = responses.returned(waiting)
        elif "step" in answer and answer.keys() <= {"step", "data"}:
            self._job.record_step(answer["step"], answer.get("data"))
        elif answer == {"cancelled": True}:
            self.outcome = Outcome(Kind.CANCELLED)
        elif answer and answer.keys() <= {"phase", "percent"}:
            self._job.progress(**answer)
        else:
            raise InvalidValue(
                "it needs a boolean success, wait, step, phase, percent or cancelled"
            )


def _outcome_of(status: int, answers: _Answers, stderr: str, arguments: list[str]) -> Outcome:
    said = answers.outcome
    if status == 0 and not answers.malformed and (said is None or said.kind is not Kind.FAILED):
        return said or Outcome(Kind.COMPLETED)

    hint = sandbox.for_output(stderr, arguments)

    def failure(error: str, **fields: Any) -> Outcome:
        return responses.failure(error, f"{error}\n{stderr}".strip(), hint, **fields)

    ending = f"The command {processes.describe_exit(status)}"
    if status < 0:
        return failure(ending)._replace(kind=Kind.CRASHED)
    if answers.malformed:
        return failure(answers.malformed)
    if said is None:
        last_words = stderr.strip().rpartition("\n")[2]
        error = f"{ending}: {last_words}" if last_words else ending
        diagnostics = f"{ending}\n{stderr}".strip()
        return responses.failure(error, diagnostics, hint, retry=status == EX_TEMPFAIL)
    if said.kind is Kind.FAILED:
        return said._replace(diagnostics=failure(said.diagnostics or ending).diagnostics)
    if said.kind is Kind.CANCELLED:
        return said
    return failure(f"{ending} after it had answered {said.kind.value}")
