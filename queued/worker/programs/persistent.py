"""Runs many jobs in one start of a program, which reads each from a line of its standard input.

The protocol has no line that says "ready". So before each job this writes one space, which JSON
ignores, and waits until the program has read it. That keeps the program's boot out of a job's time,
tells an exit or a hang between jobs from one in a job, and keeps a second answer from being taken
for the next job's.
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
# For a program that has answered to read again. No job's time runs before a batch, but the
# supervisor kills a worker that takes 10 s to start one. Within a batch, the other jobs go back.
_NEXT_BATCH_WAIT_S = 8
_NEXT_JOB_WAIT_S = 0.05
_EXIT_WAIT_S = 1  # A program closes its descriptors shortly before it exits.
_PAGE_BYTES = os.sysconf("SC_PAGESIZE")
_F_SETPIPE_SZ = 1031  # `fcntl` names it only from Python 3.10.
# In JSON a line break is only white space. Some readers also end a line at these two characters.
_LINE_ENDS = (("\n", " "), ("\r", " "), ("\u2028", "\\u2028"), ("\u2029", "\\u2029"))


class PersistentProgram(Program):
    """Making one starts the program, or raises ConfigError. Each worker has at most one."""

    def __init__(self, arguments: list[str], write_output: WriteOutput) -> None:
        super().__init__(arguments, write_output)
        self._has_answered = False
        self._is_asked = False  # The space before its next job has been written.
        self._is_reading = False  # It has read that space.
        self._stray = b""  # the start of what it has written to descriptor 3 while it had no job
        their_input, self._input = os.pipe()
        fcntl.fcntl(self._input, _F_SETPIPE_SZ, 1)  # A pipe of one page has room only when empty.
        try:
            self._process = Process(arguments, self._variables, their_input, write_output)
        except OSError as error:
            raise ConfigError(start_problem(error)) from None
        finally:
            os.close(their_input)
        self._process.on_answers = self._note_stray
        self._wait_until_reading(_BOOT_WAIT_S)
        if self._is_unusable():
            raise ConfigError(self._end_without_job())

    def is_ready(self, *, may_wait: bool) -> bool:
        if self.is_spent or not self._has_answered:  # Its first job finds out if it is broken.
            return not self.is_spent
        self._process.is_for_job = False
        self._wait_until_reading(_NEXT_BATCH_WAIT_S if may_wait else _NEXT_JOB_WAIT_S)
        if self._is_unusable() or (may_wait and not self._is_reading):
            self._unstarted()
        return self._is_reading and not self.is_spent

    def __call__(self, payload: str, job: JobContext) -> Outcome:
        history, process = history_of(job), self._process
        line = _line(payload, job, history)
        if not (self._has_answered and self._is_reading):
            process.is_for_job = False
            self._wait_until_reading(None)
            if self._is_unusable():
                return self._unstarted()
        answers = Answers(job, history.steps, ends_at_outcome=True)
        process.is_for_job, process.on_answers = True, answers.feed
        process.tails = dict.fromkeys(process.tails, b"")
        unsent = self._exchange(memoryview(line), answers)
        self._is_asked = self._is_reading = False
        process.on_answers = self._note_stray
        if answers.outcome and not unsent:
            self._has_answered = True
            self._note_stray(answers.unread)
            return answers.final() or answers.outcome
        if self._is_unusable() and self._unread_bytes() + unsent == len(line):
            return self._unstarted()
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

    def _wait_until_reading(self, timeout_s: float | None) -> None:
        if not self._is_asked:
            self._send(b" ")
            self._is_asked = True
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        while not self._is_unusable():
            left_s = None if deadline is None else max(deadline - time.monotonic(), 0)
            self._is_reading = self._process.wait(left_s, writable=self._input)
            if self._is_reading or left_s == 0:
                self._process.read_waiting()
                return

    def _exchange(self, line: memoryview, answers: Answers) -> int:
        """Sends the job, and reads until it has ended. Returns how many bytes were not sent."""
        process, has_room = self._process, True
        while not (answers.outcome or answers.malformed or self._is_unusable()):
            if line and has_room:
                line = line[self._send(line[:_PAGE_BYTES]) :]
            has_room = process.wait(writable=self._input if line else None)
        process.read_waiting()  # what it printed before its answer
        return len(line)

    def _send(self, data: bytes | memoryview) -> int:
        try:
            return os.write(self._input, data)
        except BrokenPipeError:  # The next wait finds that its input is closed.
            return 0

    def _note_stray(self, data: bytes | bytearray) -> None:
        self._stray = self._stray or bytes(data.strip()[:200])

    def _unread_bytes(self) -> int:
        count = fcntl.ioctl(self._input, termios.FIONREAD, bytes(4))
        return memoryview(count).cast("i")[0]

    def _is_unusable(self) -> bool:
        return bool(self._stray or self._process.closed or self._process.status is not None)

    def _end(self) -> str | None:
        """Ends it. Returns what it did, if it had exited or closed a descriptor."""
        self.is_spent, closed = True, self._process.closed
        status = self._process.kill(_EXIT_WAIT_S if closed else 0)
        if status is not None:
            return processes.describe_exit(status)
        return closed and f"closed {closed}"

    def _end_without_job(self) -> str:
        """Ends it, and returns why it could not take a job."""
        ending = self._end()
        if self._stray:
            return f"it wrote {self._stray.decode(errors='replace')!r} to descriptor 3 with no job"
        if not ending:
            return f"it did not read its next job within {_NEXT_BATCH_WAIT_S} s"
        ending = f"it {ending} before it read a job"
        cause = causes.error_line(self._process) or self._process.text("stdout").strip()[-200:]
        return f"{ending}: {cause}" if cause else ending

    def _unstarted(self) -> Outcome:
        """The job goes back uncharged. A program that has never answered counts as broken."""
        problem = self._end_without_job()
        if not self._has_answered:
            return Outcome(Kind.UNSTARTED, error=problem)
        if self._stray or self._process.status != 0:
            notice = f"queued starts the program again, because {problem}.\n"
            self._write_output(notice.encode(), "stderr", of_job=False)
        return Outcome(Kind.UNSTARTED)

    def _failure(self, answers: Answers) -> Outcome:
        ending, about = self._end(), (self._process, self.arguments)
        if ending and not answers.malformed:
            crash = causes.failure(f"The program {ending}", *about, names_cause=True)
            return crash._replace(kind=Kind.CRASHED)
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
