"""Tells a client which job its code is running in.

A job that enqueues its own unique key gets a successor, where anyone else gets that job's id.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable


def _id_from_environment() -> int | None:
    text = os.environ.get("QUEUED_JOB_ID", "")
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else None


#: Returns the id of the running job, or None. A command finds it in its environment. A worker runs
#: many jobs, and puts a function of its own here.
find_id: Callable[[], int | None] = _id_from_environment
