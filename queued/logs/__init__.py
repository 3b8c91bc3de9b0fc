"""The daemon's log: `log.info("job.completed", job_id=42)`.

A call never blocks on the log's reader, and writes one line of JSON whatever its values are.
"""

from __future__ import annotations

import atexit
import logging
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from queued.errors import QueuedError
from queued.logs.destinations import (
    Stdout,
    choose_destination,
    stdout_is_the_journal,
    with_priority,
)
from queued.logs.writer import Writer

__all__ = ["configure", "flush", "log", "log_fatal_error", "stdout_is_the_journal"]

_LEVELS = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}
_writer = Writer(choose_destination(for_people=False))
_threshold = logging.INFO


def _write(_: object, level: str, event: EventDict) -> EventDict:
    if _LEVELS[level] >= _threshold and _writer.admits(level, event):
        _writer.write(level, structlog.processors.format_exc_info(None, level, event))
    raise structlog.DropEvent  # The writer has handled the event, so structlog must stop here.


# structlog's global configuration belongs to the application, so this logger does not use it. The
# level is checked in `_write`, so that a reload also affects loggers that are already bound.
_Logger: Any = structlog.make_filtering_bound_logger(logging.DEBUG)
log: FilteringBoundLogger = _Logger(None, processors=[_write], context={})


class _LibraryHandler(logging.Handler):
    """Forwards libraries' log records and Python warnings to our log."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            message = str(record.msg)
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        log.log(level, "library.log", logger=record.name, message=message, exc_info=record.exc_info)


def configure(level: str, *, for_people: bool = False) -> None:
    """Set the level and the format. It may be called again, as on a reload."""
    global _threshold
    _threshold = _LEVELS[level.lower()]
    _writer.destination = choose_destination(for_people=for_people)
    # Below WARNING, libraries log what they send and receive, which may include a payload.
    logging.basicConfig(handlers=[_LibraryHandler(logging.WARNING)], force=True)
    logging.captureWarnings(True)


def log_fatal_error(event: str, error: Exception) -> None:
    """Log why this process is about to exit."""
    if stdout_is_the_journal():
        # journald looks up a datagram's unit by its sender's pid, which may be gone by then.
        _writer.destination = Stdout(with_priority)
    log.error(event, error=str(error), exc_info=not isinstance(error, QueuedError) and error)


def flush(timeout_seconds: float) -> None:
    """Wait until every line is written, or the time is up."""
    _writer.flush(timeout_seconds)


atexit.register(flush, 1.0)
