"""The one message each way between a caller and a foreground worker. Both are pickled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from queued.model.outcome import Outcome
from queued.protocol.history import History
from queued.protocol.jobs import JobList
from queued.protocol.messages import Load
from queued.protocol.steps import Step


class Request(NamedTuple):
    load: Load
    jobs: JobList  # only one
    post_mortem: bool  # Open the debugger on the exception that fails the attempt.
    history: History
    skips_sleeps: bool


class Answer(NamedTuple):
    outcome: Outcome | None = None
    load_problem: str | None = None
    interrupted: bool = False  # by Ctrl-C, or by quitting the debugger
    steps: Sequence[Step] = ()  # those that this attempt has stored
