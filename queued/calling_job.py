"""Tells a client which job its code is running in.

A job that enqueues its own unique key gets a successor, where anyone else gets that job's id. The
jobs that it enqueues also inherit some of its options.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

INHERITED_VARIABLE = "QUEUED_INHERITED_OPTIONS"


class CallingJob(NamedTuple):
    """The defaults stand for code that runs outside any job."""

    id: int | None = None
    inherited: Mapping[str, Any] = {}


def _from_environment() -> CallingJob:
    text = os.environ.get("QUEUED_JOB_ID", "")
    if not re.fullmatch("[0-9]{1,18}", text):
        return CallingJob()
    return CallingJob(int(text), json.loads(os.environ.get(INHERITED_VARIABLE) or "{}"))


#: Returns the running job. A command finds it in its environment. A worker runs many jobs, and puts
#: a function of its own here.
find: Callable[[], CallingJob] = _from_environment
