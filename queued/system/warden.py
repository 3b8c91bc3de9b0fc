"""A small process that kills a daemon's jobs if the daemon dies, freezes or loses its lease.

The warden holds the daemon's lock file, so a free lock proves that the jobs are dead.

The daemon writes lines to the warden's standard input: `+PID` adds a worker, `-PID` removes one,
and `=DEADLINE` sets when to kill them, in seconds on the boot clock. End of file also kills them.
"""

from __future__ import annotations

import os
import select
import signal
import time

from queued.system import processes


def boot_clock() -> float:
    """Returns seconds since boot. Unlike the monotonic clock, it includes time in suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def main(marker: str) -> None:
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signum, signal.SIG_IGN)
    workers: set[int] = set()
    deadline = float("inf")
    unread = b""
    while True:
        if select.select([0], [], [], max(0, min(1, deadline - boot_clock())))[0]:
            if not (data := os.read(0, 65536)):
                break
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                if line.startswith(b"="):
                    deadline = float(line[1:])
                elif (pid := int(line)) > 0:
                    workers.add(pid)
                else:
                    workers.discard(-pid)
        elif boot_clock() >= deadline:
            processes.kill_marked(marker, workers)
            workers.clear()
            deadline = float("inf")
    processes.kill_marked(marker, workers, patience_s=float("inf"))
