"""`@queued.task`, and what it makes of a function."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast, overload

from typing_extensions import ParamSpec, Unpack

from queued.errors import InvalidValue
from queued.model.new_job import NewJob, checked_options
from queued.model.values import checked_text, encode
from queued.tasks import clients
from queued.tasks.handle import TaskHandle
from queued.tasks.settings import TaskOptions, TaskSettings
from queued.worker.context.job_context import JobContext
from queued.worker.context.running_job import current_job
from queued.worker.loading.handlers import TypedHandler
from queued.worker.signatures import signature_of

if TYPE_CHECKING:
    from queued.model.options import JobOptions
    from queued.tasks.conversion import Converter

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

#: Each task that is defined while this is a list is added to it. See `discovery`.
collected: list[Task[..., Any, Any]] | None = None


class Enqueuer(Generic[P, T]):
    """A task with options for its jobs. `task.using(...)` makes one, and it can be reused."""

    def __init__(self, task: Task[P, Any, T], options: Mapping[str, Any]) -> None:
        self._task = task
        self._options = {name: value for name, value in options.items() if name != "client"}
        self._client: clients.AnyClient | None = options.get("client")

    def using(self, **options: Unpack[TaskOptions]) -> Enqueuer[P, T]:
        """Adds options of `Client.enqueue`, or `client=`. The task itself does not change."""
        client = options.pop("client", self._client)
        if client is not None and not hasattr(client, "session"):
            raise InvalidValue("client must be a queued.Client or a queued.AsyncClient.", "client")
        merged = checked_options({**self._options, **options})
        return Enqueuer(self._task, {**merged, "client": client})

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[T]:
        """Stores a job that will call the task with these arguments."""
        payload = self._task.converter.payload(args, kwargs)
        producer = self._running_job() or clients.sync_client(self._client)
        return self.handle(producer.enqueue(self._task.name, payload, **self._options))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[T]:
        """`enqueue` for async code."""
        import asyncio  # Sync workers start sooner without it.

        name, payload = self._task.name, self._task.converter.payload(args, kwargs)
        if job := self._running_job():
            enqueue = job.bind_enqueue(name, [encode(payload)], cast("JobOptions", self._options))
            return self.handle((await asyncio.to_thread(enqueue))[0])
        client = clients.async_client(self._client)
        return self.handle(await client.enqueue(name, payload, **self._options))

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> NewJob[T]:
        """Returns the job without storing it, for `Client.enqueue_all`, `job.call` or `gather`."""
        options = {**self._options, "client": self._client} if self._client else self._options
        job: NewJob[T] = NewJob(
            self._task.name, self._task.converter.payload(args, kwargs), **options
        )
        job.decode = self._task.converter.decode_result
        return job

    def handle(self, job_id: int) -> TaskHandle[T]:
        """Returns a handle for a job of this task that is already stored."""
        return TaskHandle(job_id, self._task.converter.decode_result, self._client)

    def _running_job(self) -> JobContext | None:
        """The job whose daemon is to store the new one, unless the caller has chosen the way."""
        is_direct = self._client is not None or self._options.get("connection") is not None
        return None if is_direct else current_job()


class Task(Enqueuer[P, T], TypedHandler, Generic[P, R, T]):
    """A function that can also be enqueued. It has a `name`, and every method of `Enqueuer`.

    Calling it directly returns `R`, and its job's result is `T`.
    """

    def __init__(self, function: Callable[P, R], name: str | None, settings: TaskSettings) -> None:
        if not inspect.isfunction(inspect.unwrap(function)):
            raise TypeError('@queued.task takes a function. Give a name as name="...".')
        functools.update_wrapper(self, function, updated=())
        Enqueuer.__init__(self, self, {})
        self.function: Callable[P, R] = function
        self.name = checked_text(_default_name(function) if name is None else name, "name")
        self.settings = settings
        self._signature = signature_of(function)
        for each in self._signature.parameters.values():
            if each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL):
                raise TypeError(
                    f"{self.name}: {each.name} is {each.kind.description}, and a task's arguments "
                    "are stored by name. Use named parameters, a list or a dict."
                )
        if collected is not None:
            collected.append(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __reduce__(self) -> str:
        return self.function.__qualname__  # It is pickled by name, as a function is.

    @functools.cached_property
    def converter(self) -> Converter:
        """Made on first use, so that annotations may name what the module defines later."""
        from queued.tasks.conversion import Converter

        return Converter(self.function, self._signature, self.name)

    def conversions(self) -> tuple[Callable[[str], dict[str, Any]], Callable[[Any], str | None]]:
        """Returns the functions with which a worker decodes a payload and encodes a result."""
        return self.converter.decode_arguments, self.converter.encode_result


def _default_name(function: Callable[..., Any]) -> str:
    module = function.__module__
    if module in ("__main__", "__mp_main__"):  # The daemon imports it under its real name.
        main = sys.modules[module]
        script = os.path.basename(getattr(main, "__file__", module)).removesuffix(".py")
        module = main.__spec__.name if main.__spec__ else script
    return f"{module}.{function.__name__}"


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Task[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Task[P, T, T]: ...


@overload
def task(
    function: Callable[P, Coroutine[Any, Any, T]], /
) -> Task[P, Coroutine[Any, Any, T], T]: ...
@overload
def task(function: Callable[P, T], /) -> Task[P, T, T]: ...
@overload
def task(*, name: str | None = None, **settings: Unpack[TaskSettings]) -> _Decorator: ...
def task(
    function: Any = None, /, *, name: str | None = None, **settings: Unpack[TaskSettings]
) -> Any:
    """Makes a function a task, named `module.function` or `name`. It takes any handler setting."""
    make = functools.partial(Task, name=name, settings=settings)
    return make if function is None else make(function)
