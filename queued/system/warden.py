"""A tiny process that kills a daemon's jobs when the daemon cannot: it has died, frozen or lost
its lease. It holds the daemon's lock file, so a free lock means that the jobs are dead.

Its standard input has lines of `+PID`, `-PID` and `=DEADLINE`, in seconds on the boot clock.
"""

from __future__ import annotations

import os
import select
import signal
import time

from queued.system import processes


def boot_clock() -> float:
    """Unlike the monotonic clock, it counts the time for which the host was suspended."""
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
