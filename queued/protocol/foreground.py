"""The one message each way between a caller and a foreground worker. Both are pickled."""

from __future__ import annotations

from typing import NamedTuple

from queued.outcome import Outcome
from queued.protocol.jobs import JobList
from queued.protocol.messages import Load


class Request(NamedTuple):
    load: Load
    jobs: JobList  # only one
    post_mortem: bool  # Open the debugger on the exception that fails the attempt.


class Answer(NamedTuple):
    outcome: Outcome | None = None
    load_problem: str | None = None
    interrupted: bool = False  # by Ctrl-C, or by quitting the debugger
