"""Mistakes that `queued check` reports, although the handlers can run in spite of them."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module
from typing import Annotated, Any, Union, get_args, get_origin

from queued.protocol.messages import HandlerSpec
from queued.worker import responses, signatures
from queued.worker.loading.handlers import MAKE_IT_A_TASK, TypedHandler, resolve

_JSON_VALUES: tuple[object, ...] = ({}, [], "", 0, 0.0, True, None)


def in_handler(name: str, spec: HandlerSpec) -> list[str]:
    """Describes the mistakes in a handler that has loaded."""
    problems = in_retry_on(spec.retry_on)
    if spec.call and not spec.imported_by:
        problems += _meant_as_task(name, resolve(spec.call))
    return problems


def _meant_as_task(name: str, target: object) -> Iterator[str]:
    if isinstance(target, TypedHandler):
        if target.name != name or target.settings:
            yield (
                f"It calls the task {target.name}, whose name and settings do not apply through "
                "call. List its module in [daemon] tasks, and remove call"
            )
    elif inspect.isfunction(target) and not hasattr(target, "__wrapped__"):
        payload = next(iter(signatures.signature_of(target).parameters), "job")
        with suppress(Exception):  # A plain handler's annotations need not resolve.
            annotation = signatures.annotations_of(target).get(payload, object)
            hint = signatures.resolved(annotation, name, target.__globals__)
            if payload != "job" and not _fits_json(hint):
                yield (
                    f"It expects {payload} to be {inspect.formatannotation(hint)}, but a plain "
                    f"handler gets JSON values. To have them converted, {MAKE_IT_A_TASK}"
                )


def _fits_json(hint: object) -> bool:
    """Whether a parsed payload can have this type. What cannot be judged is taken to fit."""
    origin, members = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _fits_json(members[0])
    if getattr(origin, "__name__", "") in ("Union", "UnionType") or origin is Union:
        return any(_fits_json(member) for member in members if member is not type(None))
    kind = origin or hint
    if not isinstance(kind, type) or kind is Any or issubclass(kind, dict):  # as a TypedDict is
        return True
    try:
        return any(isinstance(v, kind) for v in _JSON_VALUES) and all(map(_fits_json, members))
    except TypeError:  # a protocol
        return True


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
