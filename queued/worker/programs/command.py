"""Runs a program once for each job, with the payload on its standard input."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO

from queued.model.calling_job import INHERITED_VARIABLE
from queued.model.meta import TRACE_KEYS
from queued.model.outcome import Kind, Outcome
from queued.system import processes, sandbox
from queued.system.memory_file import memory_file
from queued.system.os_text import encodable_variables
from queued.worker.context.job_context import JobContext
from queued.worker.programs import causes
from queued.worker.programs.answers import Answers
from queued.worker.programs.history import History, history_of
from queued.worker.programs.process import Process, WriteOutput

EX_TEMPFAIL = 75
_FILE_PREFIX = "input-"


class Program:
    """The base of both kinds. Calling one runs a job, whose payload is text as it was stored."""

    def __init__(self, arguments: list[str], write_output: WriteOutput) -> None:
        self.arguments = arguments
        self.is_spent = False  # It takes no more jobs, so its worker has to be replaced.
        self._write_output = write_output
        self._variables = {k: v for k, v in os.environ.items() if k.lower() not in TRACE_KEYS}

    def __call__(self, payload: str, job: JobContext) -> Outcome:
        raise NotImplementedError

    def is_ready(self, *, may_wait: bool) -> bool:
        """Whether a job can start. With `may_wait`, no job is charged for the time this takes."""
        return True

    def resident_bytes(self) -> int:
        """The memory that it keeps between jobs."""
        return 0

    def close(self) -> None:
        """No more jobs will come."""


def start_problem(error: OSError) -> str:
    return f"it could not be started: {error}.{sandbox.for_exception(error)}".removesuffix(".")


class Command(Program):
    def __init__(self, arguments: list[str], write_output: WriteOutput, folder: str) -> None:
        super().__init__(arguments, write_output)
        self._folder = folder
        _remove_files_of_dead_workers(folder)

    def __call__(self, payload: str, job: JobContext) -> Outcome:
        history = history_of(job)
        answers = Answers(job, history.steps, ends_at_outcome=False)
        with ExitStack() as stack:
            try:
                variables = self._variables_for(job, history, stack)
                with _file_with(payload) as stdin:
                    process = Process(self.arguments, variables, stdin.fileno(), self._write_output)
            except OSError as error:  # As during a deploy. It is not this job's fault.
                return Outcome(Kind.UNSTARTED, error=start_problem(error))
            stack.callback(process.close)
            process.on_answers = answers.feed
            status = process.wait_for_exit()
        answers.close()
        return self._outcome_of(status, answers, process)

    def _variables_for(self, job: JobContext, history: History, stack: ExitStack) -> dict[str, str]:
        variables = {
            "QUEUED_JOB_ID": str(job.id),
            "QUEUED_JOB_NAME": job.name,
            "QUEUED_ATTEMPT": str(job.attempt),
            "QUEUED_CANCEL_FILE": job.cancel_file,
            "QUEUED_TENANT": job.tenant or "",
            "QUEUED_GROUP_KEY": job.group_key or "",
            "QUEUED_META": json.dumps(job.meta),
            "QUEUED_STEPS_FILE": self._steps_path(history.steps, stack),
            INHERITED_VARIABLE: json.dumps(job.inherited_options),
            **{key.upper(): job.meta[key] for key in TRACE_KEYS if key in job.meta},
        }
        if history.timed_out:
            variables["QUEUED_TIMED_OUT_FILE"] = self._json_path(history.timed_out, stack)
        if job.results or job.failed_parents:
            variables["QUEUED_RESULTS_FILE"] = self._json_path(job.results, stack)
            variables["QUEUED_FAILED_PARENTS_FILE"] = self._json_path(job.failed_parents, stack)
        name = f"queued job {job.id}"  # See the SQL function is_caller.
        return {"PGAPPNAME": name, **self._variables, **encodable_variables(variables)}

    def _steps_path(self, steps: Mapping[str, object], stack: ExitStack) -> str:
        """Jobs with no steps share one file, since making one would slow a quick job by a tenth."""
        if steps:
            return self._json_path(steps, stack)
        path = os.path.join(self._folder, "no-steps.json")
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            if file.read(4) == b"{}\n":  # A command may have changed it.
                return path
        os.replace(self._json_path({}, stack), path)
        return path

    def _json_path(self, value: object, stack: ExitStack) -> str:
        """A file that lasts for the job. PHP cannot open a link to one that is only in memory."""
        os.makedirs(self._folder, 0o700, exist_ok=True)  # Someone may have deleted it.
        fd, path = tempfile.mkstemp(".json", f"{_FILE_PREFIX}{os.getpid()}-", self._folder)
        stack.callback(_remove, path)
        with open(fd, "w", encoding="ascii") as file:
            print(json.dumps(value), file=file)
        return path

    def _outcome_of(self, status: int, answers: Answers, process: Process) -> Outcome:
        said = answers.outcome
        if status == 0 and not answers.malformed and (said is None or said.kind is not Kind.FAILED):
            return answers.final() or Outcome(Kind.COMPLETED)
        about = (process, self.arguments)
        ending = f"The command {processes.describe_exit(status)}"
        if status < 0:
            return causes.failure(ending, *about)._replace(kind=Kind.CRASHED)
        if answers.malformed:
            return causes.failure(answers.malformed, *about)
        if said is None:
            return causes.failure(ending, *about, names_cause=True, retry=status == EX_TEMPFAIL)
        if said.kind is Kind.FAILED:
            described = causes.failure(said.diagnostics or ending, *about)
            return said._replace(diagnostics=described.diagnostics)
        if said.kind is Kind.CANCELLED:
            return said
        return causes.failure(f"{ending} after it had answered {said.kind.value}", *about)


def _file_with(text: str) -> IO[bytes]:
    """A file in memory. Unlike a pipe, it needs no reader."""
    file = open(memory_file(), "w+b")  # noqa: SIM115
    file.write(text.encode() + b"\n")
    file.seek(0)
    return file


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _remove_files_of_dead_workers(folder: str) -> None:
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(_FILE_PREFIX) and not os.path.exists(f"/proc/{name.split('-')[1]}"):
                _remove(os.path.join(folder, name))
