"""Turns each error into an HTTP status and a message that is safe to show to any caller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from queued.errors import (
    BacklogFull,
    CommitUnknown,
    InvalidValue,
    JobNotFound,
    QueuedError,
    WrongState,
)
from queued.logs import log

EXPECTED_ERRORS = (
    QueuedError,
    HTTPException,
    RequestValidationError,
    ValidationError,
    ClientDisconnect,
)
_ROUTING_ERRORS = {
    "Not Found": "There is no page at this address.",
    "Method Not Allowed": "This address cannot be opened in that way. Start from the overview.",
}
# By pydantic's type of error. The fields in braces come from its context.
_RULES = {
    "int_parsing": "must be a whole number",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "string_too_long": "must have at most {max_length} characters",
    "enum": "must be {expected}",
    "literal_error": "must be {expected}",
    "extra_forbidden": "is not a filter that this page knows",
    "missing": "is missing",
}


@dataclass(frozen=True)
class Problem:
    status: int
    error: str
    details: Mapping[str, object] = field(default_factory=dict)
    headers: Mapping[str, str] | None = None


def in_plain_words(error: RequestValidationError | ValidationError) -> str:
    """What is wrong with a page's address, for a person."""
    first = error.errors()[0]
    rule = _RULES.get(first["type"], "is not valid").format_map(first.get("ctx", {}))
    return f"“{str(first['loc'][-1]).replace('_', ' ')[:100]}” {rule}."


def for_page(error: Exception, problem: Problem) -> Problem:
    """Replaces the wording that is meant for programmers."""
    if isinstance(error, RequestValidationError | ValidationError):
        return replace(problem, error=f"In this address, {in_plain_words(error)}")
    if isinstance(error, CommitUnknown):
        return replace(problem, error="The request was sent, but its result is not known.")
    return replace(problem, error=_ROUTING_ERRORS.get(problem.error, problem.error))


def problem_of(error: Exception) -> Problem:
    match error:
        case HTTPException():
            return Problem(error.status_code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return Problem(400, "The request was cut short.")
        case RequestValidationError() | ValidationError():
            first = error.errors()[0]
            place = first["loc"][1:] if isinstance(error, RequestValidationError) else first["loc"]
            name = str(place[0] if place else "body")[:100]
            return Problem(422, f"{name}: {first['msg']}.", {"field": name})
        case InvalidValue():
            return Problem(422, str(error), {"field": error.field})
        case JobNotFound():
            return Problem(404, str(error))
        case WrongState():
            return Problem(409, str(error))
        case BacklogFull():
            return Problem(429, str(error), headers={"Retry-After": "5"})
        case CommitUnknown():
            log.warning("web.unavailable", error=str(error))
            return Problem(
                503,
                "The connection to the database broke, and the request may have been stored. "
                "Look before you send it again, unless it has an Idempotency-Key.",
                {"maybe_stored": True},
            )
        case QueuedError():  # its text names hosts and roles, which only the log may have
            log.warning("web.unavailable", error=str(error))
            return Problem(
                503,
                "The queue's database is unavailable. The log of `queued serve` says why.",
                {"maybe_stored": False},
                {"Retry-After": "2"},
            )
    return Problem(500, "Something went wrong in queued. The log of `queued serve` has it.")
