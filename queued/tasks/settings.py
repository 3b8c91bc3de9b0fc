"""The keywords of `@queued.task` and of `using`, for type checkers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, TypedDict

from queued.model.options import Options
from queued.tasks.clients import AnyClient


class TaskSettings(TypedDict, total=False):
    """Each setting of a handler but those of programs. The daemon checks their values."""

    queue: str
    max_attempts: int
    backoff: timedelta | str | float
    max_backoff: timedelta | str | float
    retry_on: Sequence[type[BaseException] | str]
    timeout: timedelta | str | float | None
    memory_limit: str | int | None
    keep_output: str | int | None
    recover: Literal["retry", "fail"]
    on_failure: Callable[..., object] | str | None  # a task, or the name of a handler
    on_cancel: Callable[..., object] | str | None
    setup: Callable[[], object] | str | None
    preload: bool
    middleware: Sequence[Callable[[Any], object] | str]
    limit: str | None
    max_running: int | None
    rate_limit: str | None
    max_running_per_tenant: int | None
    rate_limit_per_tenant: str | None
    directory: PathLike[str] | str
    env: Mapping[str, str]
    env_file: PathLike[str] | str


class TaskOptions(Options, total=False):
    """The options of an enqueue, and the client to enqueue with."""

    client: AnyClient | None
