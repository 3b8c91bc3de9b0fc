"""The messages between the supervisor and a template process, over a sequenced-packet socket.

Each request carries the descriptors of one worker, and requests are answered in order. The answer
is the worker's pid in decimal, which is sent before the supervisor becomes the worker's parent.
"""

from __future__ import annotations

from typing import NamedTuple

REQUEST = b"fork"
# In place of the first answer: a handler did not load, so the process is itself the first worker.
DECLINED = b"declined"
MAX_MESSAGE_BYTES = 16


class Descriptors(NamedTuple):
    """A worker's ends of its links to the supervisor."""

    shared: int
    orders: int
    reports: int
    stdout: int
    stderr: int
