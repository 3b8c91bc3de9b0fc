"""Writes docs/api.md from the public names' docstrings: `python -m tools.api_reference`."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

import queued
from queued import client, testing
from queued.tasks.task import Enqueuer

PAGE = Path(__file__).parents[1] / "docs" / "api.md"

_OPENING = """\
# Python API

<!-- Generated from docstrings by `python -m tools.api_reference`. Do not edit it. -->

Look up a class, function or method here. For examples, start with [Tasks](tasks.md) or
[Producers](producers.md). `**options` stands for the [options of `enqueue`](producers.md#options),
and `**settings` for [handler settings](configuration.md#handlersname). A parameter whose default
is `None` also accepts `None`, and a `Duration` is a `timedelta` or a string such as `"5m"`.
"""

# Other parts of queued call these, so they have no underscore, but applications should not.
_INTERNAL = {
    "bind_enqueue",
    "conversions",
    "converter",
    "inherited_options",
    "record_step",
    "step_state",
}
_ASYNC_TWINS = (client.AsyncClient, client.AsyncGroup, client.AsyncSchedules)
_BUILT_BY_USERS = (client.Client, queued.NewJob, queued.Fail, queued.Wait, testing.PrivateQueue)


def sections() -> dict[str, list[Any]]:
    """Returns the public classes and functions, under the title of their section."""
    remaining = {name: getattr(queued, name) for name in queued.__all__}

    def take(names: str) -> list[Any]:
        return [remaining.pop(name) for name in names.split()]

    parts = [client.Group, client.AsyncGroup, client.Schedules, client.AsyncSchedules]
    errors = [
        name
        for name, each in remaining.items()
        if inspect.isclass(each) and issubclass(each, queued.QueuedError)
    ]
    return {
        "Tasks": [*take("task Task"), Enqueuer, *take("TaskHandle")],
        "Handlers": take("current_job JobContext Fail Wait success fail wait Response"),
        "Clients": [*take("Client AsyncClient NewJob"), *parts],
        "Errors": take(" ".join(errors)),
        "Records": list(remaining.values()),
        "`queued.testing`": [getattr(testing, name) for name in testing.__all__],
    }


def members(owner: type) -> Iterator[tuple[str, Any]]:
    """Yields the name and function of each public method and property that queued defines."""
    for base in owner.__mro__:
        if not base.__module__.startswith("queued.") or (base is Enqueuer and owner is not base):
            continue
        for name, member in vars(base).items():
            is_code = inspect.isfunction(member) or isinstance(member, property | cached_property)
            if is_code and not name.startswith("_") and name not in _INTERNAL:
                yield name, member


def render() -> str:
    """Returns the page."""
    parts = [_OPENING]
    for title, entries in sections().items():
        body = [_error_table(entries)] if title == "Errors" else map(_entry, entries)
        parts += [f"## {title}\n", *body]
    return "\n".join(parts)


def _error_table(errors: list[type]) -> str:
    rows = ["| Error | Bases besides `QueuedError` | Meaning |", "|---|---|---|"]
    for error in errors:
        bases = [f"`{base.__name__}`" for base in error.__bases__ if base is not queued.QueuedError]
        rows.append(f"| `{error.__name__}` | {', '.join(bases)} | {_one_line(error)} |")
    return "\n".join(rows) + "\n"


def _one_line(documented: Any) -> str:
    return " ".join(documented.__doc__.split())


def _entry(entry: Any) -> str:
    name = entry.__name__
    parts = [f"### `{name}`"]
    if not inspect.isclass(entry):
        parts.append(f"`{_signature(name, entry)}`")
    elif entry in _BUILT_BY_USERS:
        parts.append(f"`{_signature(name, entry.__init__)}`")
    parts.append(inspect.cleandoc(entry.__doc__))
    if inspect.isclass(entry) and entry not in _ASYNC_TWINS:
        parts += _class_details(entry)
    return "\n\n".join(part for part in parts if part) + "\n"


def _class_details(entry: type) -> Iterator[str]:
    if issubclass(entry, Enum):
        yield f"Values: {', '.join(f'`{each.value}`' for each in entry)}."
    elif dataclasses.is_dataclass(entry):
        by_type: dict[object, list[str]] = {}
        for field in dataclasses.fields(entry):
            by_type.setdefault(field.type, []).append(f"`{field.name}`")
        yield "\n".join(f"- {', '.join(names)}: `{kind}`" for kind, names in by_type.items())
    elif entry in _BUILT_BY_USERS and (function := inspect.getattr_static(entry, "__init__")):
        yield inspect.cleandoc(function.__doc__ or "")
    yield "\n".join(_member_lines(dict(members(entry))))


def _member_lines(found: dict[str, Any]) -> Iterator[str]:
    """An async twin with nothing of its own to say is only named, beside its sync method."""
    twins = {
        name.removeprefix("a"): name
        for name, member in found.items()
        if member.__doc__ == f"`{name.removeprefix('a')}` for async code."
    }
    for name, member in found.items():
        if name not in twins.values():
            twin = f", async `{twins[name]}`" if name in twins else ""
            yield f"- `{_signature(name, member)}`{twin}<br>\n  {_one_line(member)}"


def _signature(name: str, member: Any) -> str:
    """The signature as a caller sees it, with the annotations as the source spells them."""
    if isinstance(member, property | cached_property):
        getter = member.fget if isinstance(member, property) else member.func
        return f"{name}: {getter.__annotations__['return']}"
    signature = inspect.signature(member)
    parameters = [
        each.replace(annotation=each.empty)
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        else each
        for each in signature.parameters.values()
        if each.name not in ("self", "caller") and each.annotation != "GroupCaller"
    ]
    text = str(signature.replace(parameters=parameters))
    text = re.sub(r"(: |-> )'([^']*)'", r"\1\2", text)
    text = re.sub(r"-> Operation\[(.*)\]$", r"-> \1", text)  # The client performs the operation.
    text = text.replace(" | None = None", " = None").replace("timedelta | str", "Duration")
    text = text.removesuffix(" -> None")
    return f"{'async ' if inspect.iscoroutinefunction(member) else ''}{name}{text}"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
