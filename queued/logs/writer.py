"""Buffers log lines, so that a slow, stuck or closed reader never blocks the daemon."""

from __future__ import annotations

import signal
import threading
import time
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter

from queued.logs.destinations import Destination
from queued.logs.floods import FloodLimiter
from queued.logs.lines import Event

# About 40,000 ordinary lines. The writer's thread may hold as much again while it sends.
BUFFER_BYTES = 8 * 1024 * 1024


class Writer:
    """Lines are rendered by the caller and sent by a thread, which sleeps while there are none."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self._floods = FloodLimiter()
        # Reentrant, since a signal handler or a finaliser may log in the middle of a call.
        self._lock = threading.RLock()
        self._work = threading.Condition(self._lock)
        self._idle = threading.Condition(self._lock)
        self._records: list[tuple[Destination, bytes]] = []
        self._buffered_bytes = 0
        self._dropped = 0
        self._sending = False
        self._thread: threading.Thread | None = None

    def admits(self, level: str, event: Event) -> bool:
        """Returns whether to write this event. A refused event is counted but not rendered."""
        with self._lock:
            was_calm = self._floods.report_at is None
            if not self._floods.admits(level, event, time.monotonic()):
                if was_calm:
                    self._work.notify()
                return False
            if self._buffered_bytes >= BUFFER_BYTES:
                self._dropped += 1
                return False
            return True

    def write(self, level: str, event: Event) -> None:
        destination = self.destination
        record = destination.render(_stamped(level, event))
        with self._lock:
            self._records.append((destination, record))
            self._buffered_bytes += len(record)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="log", daemon=True)
                self._thread.start()
            self._work.notify()

    def flush(self, timeout_seconds: float) -> None:
        with self._lock:
            self._report_floods()
            self._idle.wait_for(lambda: not (self._records or self._sending), timeout_seconds)

    def _run(self) -> None:
        # Block signals in this thread, so that they wake the main thread.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            records, dropped = self._take()
            destination = self.destination
            notice = _stamped("warning", {"event": "log.dropped", "count": dropped})
            notices = [(destination, destination.render(notice))] if dropped else []
            try:
                for destination, group in groupby(records + notices, itemgetter(0)):
                    destination.send([record for _, record in group])
            except OSError:
                # Report the loss with the next line. Reporting it now would loop on a closed pipe.
                with self._lock:
                    self._dropped += dropped + len(records)

    def _take(self) -> tuple[list[tuple[Destination, bytes]], int]:
        with self._lock:
            self._sending = False
            while True:
                due = self._floods.report_at
                if due is not None and due <= time.monotonic():
                    self._report_floods()
                if self._records:
                    break
                self._idle.notify_all()
                self._work.wait(None if due is None else due - time.monotonic())
            taken = self._records, self._dropped
            self._records, self._buffered_bytes, self._dropped = [], 0, 0
            self._sending = True
            return taken

    def _report_floods(self) -> None:
        for report in self._floods.take_reports():
            self.write("warning", report)


def _stamped(level: str, event: Event) -> Event:
    ours = {"timestamp": datetime.now(UTC), "level": level}
    # `ours` is given twice, so that its keys come first and the event cannot override them.
    return {**ours, "event": None, **event, **ours}
