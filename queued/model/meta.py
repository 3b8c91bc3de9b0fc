"""The rules for `meta`, a job's small object of strings. SQL has them in `checked_meta`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from queued.errors import InvalidValue
from queued.model.values import checked_text

MAX_KEYS = 32
MAX_KEY_LENGTH = 100
MAX_BYTES = 4096
TRACE_KEYS = ("traceparent", "tracestate")
_TRACEPARENT = r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"


def checked_meta(value: object) -> dict[str, str]:
    """Returns a copy of a valid `meta`, or raises InvalidValue."""
    if not isinstance(value, Mapping) or not all(isinstance(v, str) for v in value.values()):
        raise InvalidValue('meta must be an object of strings, as {"request_id": "r-17"}.', "meta")
    for key, text in value.items():
        if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_LENGTH:
            problem = f"A key of meta must be a string of 1 to {MAX_KEY_LENGTH} characters."
            raise InvalidValue(problem, "meta")
        checked_text(key + text[:MAX_BYTES], "meta", MAX_KEY_LENGTH + MAX_BYTES)
    if not _fits(value):
        problem = f"meta takes at most {MAX_KEYS} keys, and {MAX_BYTES} bytes of keys and values."
        raise InvalidValue(problem, "meta")
    return dict(value)


def _fits(meta: Mapping[str, str]) -> bool:
    size = sum(len((key + text).encode(errors="replace")) for key, text in meta.items())
    return len(meta) <= MAX_KEYS and size <= MAX_BYTES


def with_trace(meta: Mapping[str, str], trace: Mapping[str, str]) -> dict[str, str]:
    """Adds a W3C trace context, unless `meta` has one. Tracing must never make an enqueue fail, so
    a context that is malformed or does not fit is left out."""
    if "traceparent" in meta or not re.fullmatch(_TRACEPARENT, trace.get("traceparent", "")):
        return dict(meta)
    traced = {**meta, **{key: trace[key] for key in TRACE_KEYS if key in trace}}
    return traced if _fits(traced) else dict(meta)
