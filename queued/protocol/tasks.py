"""The request to find an application's tasks, and its answer. Both travel as JSON."""

from __future__ import annotations

from typing import Any, NamedTuple

#: The id, name and payload of each job to try on its task. The report's file holds them at first.
Jobs = list[tuple[int, str, str]]


class TaskSearch(NamedTuple):
    modules: list[str]
    setup: str | None
    directory: str
    import_path: list[str]
    # Each is a "module:function" that returns `Found`, and its argument.
    finders: list[tuple[str, str]]


class DeclaredTask(NamedTuple):
    name: str
    call: str
    imported_by: str  # the module of `[daemon] tasks` whose import defines it
    file: str
    settings: dict[str, Any]  # its decorator's, not checked yet
    fixed: tuple[str, ...] = ()  # the settings that the config may not change
    connects: bool = False  # Its framework connects to the queue, so it gets all of $QUEUED_DSN.


class Found(NamedTuple):
    """The tasks of another framework, as its finder reports them."""

    tasks: list[DeclaredTask]
    queues: list[str]  # They get the default settings, unless the config has them.
    warnings: list[str]  # what the application asks for and does not get


class Misfit(NamedTuple):
    """The jobs of one task whose payloads it refuses."""

    task: str
    jobs: int
    first_id: int
    problem: str  # the first job's


class TaskReport(NamedTuple):
    tasks: list[DeclaredTask]
    problems: list[tuple[str, str]]  # each the argument of the finder that failed, or "", and why
    misfits: tuple[Misfit, ...] = ()
    queues: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
