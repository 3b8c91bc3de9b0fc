"""Mistakes that `queued check` reports, although the handlers can run in spite of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module

from queued.worker import responses


def in_retry_on(names: Iterable[str]) -> list[str]:
    """Describes each name that matches no exception. Call it after the application's imports."""
    problems = []
    for name in names:
        if module := name.rpartition(".")[0]:
            with suppress(Exception):  # A handler may import it only when it runs.
                import_module(module)
        known = {each for kind in _subclasses(BaseException) for each in responses.names_of(kind)}
        if name not in known and not responses.exported_exceptions([name]):
            guess = "".join(f'Did you mean "{n}"? ' for n in get_close_matches(name, known, 1, 0.8))
            problems.append(
                f'retry_on names "{name}", which is no known exception. {guess}'
                'If it is imported later, give its module too, as in "smtplib.SMTPException"'
            )
    return problems


def _subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = type.__subclasses__(kind)
    for subclass in subclasses:
        yield from _subclasses(subclass)
