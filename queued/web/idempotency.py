"""The header Idempotency-Key, which stands for a `unique_key` with `unique_for`."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from queued.errors import InvalidValue
from queued.model.job import Job
from queued.model.new_job import is_same_json
from queued.model.values import encode

HEADER = "Idempotency-Key"
_MAX_LENGTH = 255
_DEFAULT_DURATION = "24h"

PARAMETER = {
    "name": HEADER,
    "in": "header",
    "description": "Makes it safe to send the request again: for 24 hours, or for unique_for, the "
    "answer is the same job, unless that has failed or was cancelled.",
    "schema": {"type": "string", "minLength": 1, "maxLength": _MAX_LENGTH},
}


def options(keys: Sequence[str], token_name: str, new: Mapping[str, Any]) -> dict[str, str]:
    """The options that a request's Idempotency-Key headers add to the job in its body."""
    if len(keys) != 1 or not 1 <= len(keys[0]) <= _MAX_LENGTH:
        raise InvalidValue(f"Give one {HEADER}, of 1 to {_MAX_LENGTH} characters.", HEADER)
    for option in ("unique_key", "debounce_key"):
        if new[option] is not None:
            raise InvalidValue(f"Give the header {HEADER} or {option}, not both.", option)
    # All operators share one space of unique keys, so the key itself has to say whose it is.
    digest = hashlib.sha256(json.dumps([token_name, new["owner"], keys[0]]).encode()).hexdigest()
    duration = _DEFAULT_DURATION if new["unique_for"] is None else new["unique_for"]
    return {"unique_key": f"idempotency:{digest[:32]}", "unique_for": duration}


def require_same_payload(job: Job, encoded: str) -> None:
    """Raises InvalidValue if the job that has the key came from a request with another payload."""
    if not is_same_json(encode(job.payload), encoded):
        raise InvalidValue(
            f"This {HEADER} belongs to job {job.id}, which has another payload. Nothing was "
            "stored. Give each request its own key.",
            HEADER,
        )
