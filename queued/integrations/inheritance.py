"""The options that a new job takes from the code that enqueues it.

To make another option inherited, give JobRecord a field of its name and list it in `INHERITED`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from queued import integrations
from queued.model.meta import TRACE_KEYS, checked_meta, with_trace

if TYPE_CHECKING:
    from queued.protocol.jobs import JobRecord

INHERITED = ("meta", "tenant", "group_key")


def passed_on_by(job: JobRecord) -> dict[str, Any]:
    """The options that the jobs which this one enqueues inherit."""
    return {name: value for name in INHERITED if (value := getattr(job, name))}


def inherit(options: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Any]:
    """Fills in the options that the caller has not given. `meta` is filled in key by key, and
    also gets the current trace."""
    merged = dict(options)
    for name, value in inherited.items():
        if options.get(name) is None:
            merged[name] = value
    earlier = inherited.get("meta", {})
    trace = integrations.current_trace() or earlier
    if earlier or trace:
        own = {} if options.get("meta") is None else checked_meta(options["meta"])
        kept = {key: value for key, value in earlier.items() if key not in TRACE_KEYS}
        merged["meta"] = with_trace({**kept, **own}, trace)
    return merged
