"""`job.log`, and how a log record becomes plain values that the supervisor can always read."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from queued.model.values import storable
from queued.protocol.messages import LogDetails
from queued.protocol.output import MAX_LINE_BYTES

_MAX_FIELDS = 25  # of each kind, so that the event stays within the 64 that a log line may have
_MAX_NAME_LENGTH = 50
_MAX_VALUE_LENGTH = 2000
_MAX_NESTED_VALUES = 200
_MAX_DEPTH = 5
_MAX_TRACEBACK_LENGTH = 16_000
_NAMED_VALUES = "queued_values"  # They share one attribute, as `extra` refuses some names.
_STANDARD_ARGUMENTS = ("exc_info", "stack_info", "stacklevel", "extra")
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_LEVELS = ("debug", "info", "warning", "error", "critical")
_formatter = logging.Formatter()


class JobLogger(logging.LoggerAdapter):  # type: ignore[type-arg]
    """A standard logger that also takes values by name: `job.log.info("imported", rows=3)`."""

    def log(self, level: int, msg: object, /, *args: object, **kwargs: Any) -> None:  # type: ignore[override]
        """Named values become fields of the event, and also follow the message."""
        if kwargs and (names := [key for key in kwargs if key not in _STANDARD_ARGUMENTS]):
            values = {name: kwargs.pop(name) for name in names}
            suffix = "".join(f" {name}={_text(value, repr)}" for name, value in values.items())
            msg = f"{msg}{suffix.replace('%', '%%') if args else suffix}"
            kwargs["extra"] = {**(kwargs.get("extra") or {}), _NAMED_VALUES: values}
        self.logger.log(level, msg, *args, **kwargs)


def describe(record: logging.LogRecord) -> tuple[str, str, str, LogDetails | None]:
    """Returns the level, the message, the logger and the rest. It raises for a faulty message."""
    level = _LEVELS[min(max(record.levelno // 10, 1), 5) - 1]
    return (
        level,
        storable(record.getMessage(), MAX_LINE_BYTES),
        _text(record.name),
        _details(record),
    )


def _details(record: logging.LogRecord) -> LogDetails | None:
    has_traceback = record.exc_info or record.exc_text or record.stack_info
    if not has_traceback and _STANDARD_ATTRIBUTES.issuperset(vars(record)):
        return None
    exception = record.exc_text
    if record.exc_info and record.exc_info[0]:
        exception = _formatter.formatException(record.exc_info)
    traceback = "\n".join(filter(None, (exception, record.stack_info)))
    extra = {key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES}
    named = extra.pop(_NAMED_VALUES, {})
    return LogDetails(_fields(extra), _fields(named), storable(traceback, _MAX_TRACEBACK_LENGTH))


def _fields(values: dict[Any, object]) -> dict[str, Any]:
    fields = {}
    for name, value in islice(values.items(), _MAX_FIELDS):
        try:
            plain = _plain(value, _MAX_DEPTH, iter(range(_MAX_NESTED_VALUES, 0, -1)))
        except Exception:  # For example, another thread has changed it meanwhile.
            plain = _text(value)
        fields[_text(name)[:_MAX_NAME_LENGTH]] = plain
    return fields


def _plain(value: Any, depth: int, budget: Iterator[int]) -> object:
    """What JSON can hold keeps its type, and anything else becomes text."""
    if not next(budget, 0):
        raise OverflowError("The value has too many parts.")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) and value.bit_length() < 64:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if depth and isinstance(value, dict):
        return {_text(key): _plain(item, depth - 1, budget) for key, item in value.items()}
    if depth and isinstance(value, (list, tuple)):
        return [_plain(item, depth - 1, budget) for item in value]
    return _text(value)


def _text(value: object, convert: Callable[[object], str] = str) -> str:
    try:
        return storable(convert(value), _MAX_VALUE_LENGTH)
    except Exception:
        return f"<unprintable {type(value).__name__}>"
