"""Turns whatever a handler returned or raised into an Outcome."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import timedelta
from typing import Any

from queued.errors import InvalidValue, JobCancelled
from queued.model.outcome import (
    UNSTORABLE,
    EarlyResponse,
    Kind,
    Outcome,
    Response,
    members_of,
    usable_delay,
    wait,
)
from queued.model.units import MAX_DURATION
from queued.model.values import checked_delay, encode, storable
from queued.system import sandbox

_RESPONSE_KEYS = {"success", "message", "retry", "delay", "data"}
_CRON_INTERVAL = timedelta(minutes=1)
_MAX_MESSAGE = 2000
_MAX_ERROR = 500
_MAX_DIAGNOSTICS = 32_000
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_OWN_CODE = (f"{_PACKAGE}/worker/", f"{_PACKAGE}/tasks/", "<frozen")


def failure(error: str, diagnostics: str | None = None, hint: str = "", **fields: Any) -> Outcome:
    hint = storable(hint, 2 * _MAX_ERROR)
    return Outcome(
        Kind.FAILED,
        error=storable(error, _MAX_ERROR).strip().partition("\n")[0] + hint,
        diagnostics=storable((diagnostics or error) + hint, _MAX_DIAGNOSTICS),
        **fields,
    )


def returned(value: object) -> Outcome:
    try:
        if isinstance(value, dict) and isinstance(value.get("success"), bool):
            if value.keys() <= _RESPONSE_KEYS:
                value = _from_dict(value)
            elif not value["success"]:
                return failure("The handler returned success: false", _result(value))
        if not isinstance(value, Response):
            return Outcome(Kind.COMPLETED, None, _result(value))
        message = None if value.message is None else storable(str(value.message), _MAX_MESSAGE)
        return Outcome(
            value.kind,
            message,
            _result(value.data),
            bool(value.retry),
            None if value.delay is None else value.delay.total_seconds(),
            (message or "The handler reported a failure") if value.kind is Kind.FAILED else None,
            pause=bool(value.pause),
        )
    except Exception as error:  # also from the value's own methods
        return failure(describe(error), message=UNSTORABLE)


def task_returned(value: object, encode_result: Callable[[Any], str | None]) -> Outcome | None:
    try:
        result = encode_result(value)
    except Exception as error:  # also from the application's validators
        return failure(describe(error), message=UNSTORABLE)
    return None if result is None else Outcome(Kind.COMPLETED, None, result)


def _result(value: object) -> str | None:
    return None if value is None else encode(value, "result", tuples=True)


def _from_dict(answer: dict[str, Any]) -> Response:
    """Reads a response as PiecesPHP's queue does: a success that asks for a retry is a wait."""
    message, data = answer.get("message"), answer.get("data")
    if answer["success"] and not answer.get("retry"):
        return Response(Kind.COMPLETED, message, data)
    delay = usable_delay(answer.get("delay"), delay_from)
    if answer.get("delay") == 0:  # There it means the next pass of cron, and not at once.
        delay = _CRON_INTERVAL if answer["success"] else None
    if answer["success"]:
        return wait(message, data=data) if delay is None else wait(message, delay, data)
    return Response(Kind.FAILED, message, data, answer.get("retry") in (None, True), delay)


def delay_from(value: object) -> timedelta:
    """In a dict, a bare number is minutes, as in PiecesPHP's queue."""
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        if not 0 <= value <= MAX_DURATION / timedelta(minutes=1):
            raise InvalidValue("delay must be from zero to 100 years.", "delay")
        return timedelta(minutes=value)
    return checked_delay(value)


def raised(error: BaseException, retry_on: Collection[str] = ()) -> Outcome:
    causes = [error]
    with suppress(Exception):  # its class may have a __getattr__ that raises anything
        causes = _leaves(error)
    if all(isinstance(cause, JobCancelled) for cause in causes):
        return Outcome(Kind.CANCELLED)
    early = [cause.response for cause in causes if isinstance(cause, EarlyResponse)]
    if len(early) == len(causes):
        return returned(min(early, key=_precedence))
    retry = any(_is_named(each, retry_on) for each in (error, *causes))
    summary = describe(error) + ("" if causes[0] is error else f": {describe(causes[0])}")
    return failure(summary, explain(error), sandbox.for_exception(causes[0]), retry=retry)


def _precedence(response: Response) -> tuple[bool, ...]:
    """Of several, a final failure counts first, and a wait without a pause last."""
    return response.kind is Kind.WAITING, bool(response.retry), not response.pause


def _leaves(error: BaseException) -> list[BaseException]:
    """The error, or what it holds if it is a group. A task group wraps what its tasks raise."""
    return [leaf for member in members_of(error) for leaf in _leaves(member)] or [error]


def _is_named(error: BaseException, names: Collection[str]) -> bool:
    own_names = {name for base in type(error).__mro__ for name in names_of(base)}
    return not own_names.isdisjoint(names) or isinstance(error, exported_exceptions(names))


def full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def names_of(kind: type) -> tuple[str, str]:
    return kind.__name__, full_name(kind)


def exported_exceptions(names: Collection[str]) -> tuple[type, ...]:
    """Finds classes under the names that they are exported by, as `requests.ConnectionError`."""
    found = []
    for name in names:
        module, _, attribute = name.rpartition(".")
        found.append(getattr(sys.modules.get(module or "builtins"), attribute, None))
    return tuple(c for c in found if isinstance(c, type) and issubclass(c, BaseException))


def describe(error: BaseException) -> str:
    try:
        text = storable(str(error), _MAX_ERROR)
    except BaseException:
        text = "(its text could not be made)"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def explain(error: BaseException) -> str:
    """The traceback, from the handler's own first frame."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frames = frames.tb_next
    if frames is None and type(error) is InvalidValue:  # The payload does not fit its task.
        return storable(f"InvalidValue: {error}", _MAX_DIAGNOSTICS)
    try:
        parts = traceback.format_exception(type(error), error, frames)
    except BaseException:
        parts = [describe(error)]
    return "".join(storable(part, _MAX_DIAGNOSTICS // 4) for part in parts)
