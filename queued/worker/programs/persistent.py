"""Runs many jobs in one start of a program, which reads each from a line of its standard input.

The protocol has no line that says "ready". So before each job this writes one space, which JSON
ignores, and waits until the program has read it. That keeps the program's boot out of a job's time,
tells an exit between jobs from a crash, and keeps a second answer from being taken for the next
job's.
"""

from __future__ import annotations

import fcntl
import json
import os
import termios
import time

from queued.errors import ConfigError
from queued.model.outcome import Kind, Outcome
from queued.system import processes
from queued.worker.context.job_context import JobContext
from queued.worker.programs import causes
from queued.worker.programs.answers import Answers
from queued.worker.programs.command import Program, start_problem
from queued.worker.programs.history import History, history_of
from queued.worker.programs.process import Process, WriteOutput

_BOOT_WAIT_S = 10  # The rest of a longer boot counts towards the first job's timeout.
_F_SETPIPE_SZ = 1031  # `fcntl` names it only from Python 3.10.
# In JSON a line break is only white space. Some readers also end a line at these two characters.
_LINE_ENDS = (("\n", " "), ("\r", " "), ("\u2028", "\\u2028"), ("\u2029", "\\u2029"))


class PersistentProgram(Program):
    """Making one starts the program, or raises ConfigError. Each worker has at most one."""

    def __init__(self, arguments: list[str], write_output: WriteOutput) -> None:
        super().__init__(arguments, write_output)
        self._has_answered = False
        self._stray = b""  # the start of what it has written to descriptor 3 while it had no job
        # The reading end stays open here too, so that what the program has not read can be counted.
        self._their_input, self._input = os.pipe()
        fcntl.fcntl(self._input, _F_SETPIPE_SZ, 1)  # A pipe of one page has room only when empty.
        try:
            self._process = Process(arguments, self._variables, self._their_input, write_output)
        except OSError as error:
            raise ConfigError(start_problem(error)) from None
        self._process.on_answers = self._note_stray
        self._is_asked = False  # The space before its next job has been written.
        self._wait_until_reading(time.monotonic() + _BOOT_WAIT_S)
        if problem := self._problem():
            self._process.kill()
            raise ConfigError(problem)

    def __call__(self, payload: str, job: JobContext) -> Outcome:
        history = history_of(job)
        line = _line(payload, job, history)
        self._process.is_for_job = False
        self._wait_until_reading()
        if problem := self._problem():
            return self._unstarted(problem)
        answers = Answers(job, history.steps, ends_at_outcome=True)
        process = self._process
        process.is_for_job, process.on_answers = True, answers.feed
        process.tails = dict.fromkeys(process.tails, b"")
        unsent = self._exchange(memoryview(line), answers)
        self._is_asked, process.on_answers = False, self._note_stray
        if answers.outcome and not unsent:
            self._has_answered = True
            self._note_stray(answers.unread)
            return answers.final() or answers.outcome
        if process.status is not None and self._unread_bytes() + unsent == len(line):
            return self._unstarted(str(self._problem()))
        return self._failure(answers)

    def resident_bytes(self) -> int:
        return sum(map(processes.resident_bytes, processes.tree([os.getpid()])[1:]))

    def close(self) -> None:
        """Ends its input, and waits until it exits. The supervisor kills one that does not."""
        self._process.is_for_job = False
        if self._is_asked:  # It would take the space for a last job.
            self._process.kill()
        os.close(self._input)
        self._process.wait_for_exit()

    def _wait_until_reading(self, deadline: float | None = None) -> None:
        if not self._is_asked:
            os.write(self._input, b" ")
            self._is_asked = True
        while self._process.status is None and not self._stray:
            left_s = None if deadline is None else max(deadline - time.monotonic(), 0)
            if self._process.wait(left_s, writable=self._input) or left_s == 0:
                self._process.read_waiting()
                return

    def _exchange(self, line: memoryview, answers: Answers) -> int:
        """Sends the job, and reads until it has ended. Returns how many bytes were not sent."""
        process, has_room = self._process, True
        while not (answers.outcome or answers.malformed or process.status is not None):
            if line and has_room:
                line = line[os.write(self._input, line[: os.sysconf("SC_PAGESIZE")]) :]
            has_room = process.wait(writable=self._input if line else None)
        process.read_waiting()  # what it printed before its answer
        return len(line)

    def _note_stray(self, data: bytes | bytearray) -> None:
        self._stray = self._stray or bytes(data.strip()[:200])

    def _unread_bytes(self) -> int:
        count = fcntl.ioctl(self._their_input, termios.FIONREAD, bytes(4))
        return memoryview(count).cast("i")[0]

    def _problem(self) -> str | None:
        """Why it cannot take a job, if it cannot."""
        if self._stray:
            return f"it wrote {self._stray.decode(errors='replace')!r} to descriptor 3 with no job"
        if (status := self._process.status) is None:
            return None
        ending = f"it {processes.describe_exit(status)} before it read a job"
        cause = causes.error_line(self._process) or self._process.text("stdout").strip()[-200:]
        return f"{ending}: {cause}" if cause else ending

    def _unstarted(self, problem: str) -> Outcome:
        """The job goes back uncharged. A program that has never answered counts as broken."""
        self.is_spent = True
        self._process.kill()
        if not self._has_answered:
            return Outcome(Kind.UNSTARTED, error=problem)
        if self._stray:
            notice = f"queued starts the program again, because {problem}.\n"
            self._write_output(notice.encode(), "stderr", of_job=False)
        return Outcome(Kind.UNSTARTED)

    def _failure(self, answers: Answers) -> Outcome:
        self.is_spent = True
        status, about = self._process.status, (self._process, self.arguments)
        self._process.kill()
        if status is not None and not answers.malformed:
            ending = f"The program {processes.describe_exit(status)}"
            return causes.failure(ending, *about, names_cause=True)._replace(kind=Kind.CRASHED)
        problem = answers.malformed or "The program answered before it had read its job"
        return causes.failure(problem, *about)


def _line(payload: str, job: JobContext, history: History) -> bytes:
    fields = {
        "id": job.id,
        "name": job.name,
        "attempt": job.attempt,
        "max_attempts": job.max_attempts,
        "meta": job.meta,
        "owner": job.owner,
        "tenant": job.tenant,
        "group_key": job.group_key,
        "steps": history.steps,
        "timed_out": history.timed_out,
        "results": job.results,
        "failed_parents": job.failed_parents,
        "cancel_file": job.cancel_file,
    }
    for line_end, replacement in _LINE_ENDS:
        payload = payload.replace(line_end, replacement)
    return f'{json.dumps(fields)[:-1]}, "payload": {payload}}}\n'.encode()
