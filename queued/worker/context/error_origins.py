"""Remembers which steps raised an attempt's latest exceptions, so that a failure can name one."""

from __future__ import annotations

from typing import NamedTuple

_MAX_KEPT = 10  # An exception keeps its frames alive, and a handler may handle thousands.
_MAX_FOLLOWED = 100


class Origin(NamedTuple):
    error: BaseException
    step: str
    duration_ms: float | None


class ErrorOrigins:
    def __init__(self) -> None:
        self._latest: list[Origin] = []

    def note(self, origin: Origin) -> None:
        self._latest.append(origin)
        del self._latest[:-_MAX_KEPT]

    def find(self, error: BaseException) -> Origin | None:
        """The innermost step that raised the error, a member of it, or what it was raised from."""
        related = [error]
        for each in related:
            for origin in self._latest:
                if origin.error is each:
                    return origin
            if len(related) < _MAX_FOLLOWED:
                related += _sources(each)
        return None


def _sources(error: BaseException) -> list[BaseException]:
    is_group = any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__)
    members = list(error.exceptions) if is_group else []  # type: ignore[attr-defined]
    cause = error.__context__ if error.__cause__ is None else error.__cause__
    return members if cause is None else [*members, cause]
