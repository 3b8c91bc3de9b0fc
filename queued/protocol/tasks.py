"""The request to find an application's tasks, and its answer. Both travel as JSON."""

from __future__ import annotations

from typing import Any, NamedTuple


class TaskSearch(NamedTuple):
    modules: list[str]
    setup: str | None
    directory: str
    import_path: list[str]


class DeclaredTask(NamedTuple):
    name: str
    call: str
    imported_by: str  # the module of `[daemon] tasks` whose import defines it
    file: str
    settings: dict[str, Any]  # its decorator's, not checked yet


class TaskReport(NamedTuple):
    tasks: list[DeclaredTask]
    problems: list[str]
