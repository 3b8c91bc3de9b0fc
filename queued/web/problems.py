"""Turns each error into an HTTP status and a message that is safe to show to any caller."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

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

FORESEEN = (QueuedError, HTTPException, RequestValidationError, ValidationError, ClientDisconnect)


@dataclass(frozen=True)
class Problem:
    status: int
    error: str
    details: Mapping[str, object] = field(default_factory=dict)
    headers: Mapping[str, str] | None = None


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
                "Look before you send it again, or use a unique_key.",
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
