"""Jobs that are not stored yet."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from queued.errors import InvalidValue
from queued.model.options import JobOptions, as_text
from queued.model.values import checked_text, encode

if TYPE_CHECKING:
    from typing import Unpack


class NewJob:
    """One job for `enqueue_all`. It takes what `enqueue` takes, and checks it at once."""

    def __init__(self, name: str, payload: object = {}, **options: Unpack[JobOptions]) -> None:
        for option in ("connection", "client"):
            if options.get(option) is not None:
                raise InvalidValue(
                    f"A prepared job has no {option} of its own: "
                    "call client.enqueue_all(jobs, connection=...).",
                    option,
                )
        self.name = checked_text(name, "name")
        self.encoded = encode(payload)
        self.options = checked_options(options)

    @property
    def payload(self) -> Any:
        """The payload, as it will be stored."""
        return json.loads(self.encoded)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"NewJob({self.name!r}, {self.payload!r}{options})"


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a checked copy that can be used many times, even if `after` is an iterator."""
    kept = {k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()}
    as_text({**kept, "connection": None})
    return kept


class BatchCheck:
    """Refuses one call's jobs if a unique key would keep one payload and drop a different one."""

    def __init__(self) -> None:
        self._first_payloads: dict[tuple[str, str], str] = {}

    def add(self, name: str, encoded: Iterable[str], options: Mapping[str, Any]) -> None:
        """Takes the call's next payloads, as JSON. They share this name and these options."""
        if (key := options.get("unique_key")) is None:
            return
        holder = (checked_text(name, "name"), checked_text(key, "unique_key"))
        for payload in encoded:
            first = self._first_payloads.setdefault(holder, payload)
            if payload != first and _with_sorted_keys(payload) != _with_sorted_keys(first):
                raise InvalidValue(
                    f"The unique_key {key!r} is given to different payloads of {name!r}, and only "
                    "one job can have it. Give each payload its own key. Nothing was stored.",
                    "unique_key",
                )


def _with_sorted_keys(encoded: str) -> str:
    return json.dumps(json.loads(encoded), sort_keys=True)
