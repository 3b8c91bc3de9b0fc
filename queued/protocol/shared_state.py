"""Memory that the supervisor shares with one worker.

It holds what must be readable when the worker cannot send a message, because it is blocked or has
crashed, and what would cost a system call for each job. Every cell is one 64-bit integer that only
one side writes at a time, so there are no locks.
"""

from __future__ import annotations

import mmap
import signal

# The supervisor writes these two.
HALTED_UP_TO = 0  # Batches up to this number start no more jobs.
BATCH_TO_INTERRUPT = 1  # The one that INTERRUPT_SIGNAL is meant for.
# An async worker writes these two.
BATCH_ON_LOOP = 2  # The batch whose code the event loop is running now, or 0.
LOOP_STEPS = 3  # It stops rising while the loop is blocked.

INTERRUPT_SIGNAL = signal.SIGRTMIN + 6
REGIONS = 256
MAX_JOBS_PER_REGION = 1023
_REGION_CELLS = MAX_JOBS_PER_REGION + 1
SIZE_BYTES = (REGIONS + 1) * _REGION_CELLS * 8


class SharedState:
    def __init__(self, fd: int) -> None:
        self.cells = memoryview(mmap.mmap(fd, SIZE_BYTES)).cast("q")

    def close(self) -> None:
        """The mapping holds a descriptor, which must not wait for the garbage collector."""
        self.cells.release()

    def region(self, index: int) -> memoryview:
        """A batch's cells: how many of its jobs have ended, then each one's nanoseconds.

        A job that did anything but return None is reported on the pipe before it is counted here.
        """
        start = (index + 1) * _REGION_CELLS
        return self.cells[start : start + _REGION_CELLS]
