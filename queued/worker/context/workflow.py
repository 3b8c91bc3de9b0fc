"""The methods of `job` that make a handler a workflow: steps, sleeps, children and signals."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from queued.errors import JobFailed
from queued.model.results import value_of
from queued.model.values import checked_delay, encode
from queued.protocol.steps import CALL, CHILDREN, SIGNAL, SLEEP
from queued.worker.context import waits
from queued.worker.context.step_results import StepResult
from queued.worker.context.steps import Steps

if TYPE_CHECKING:
    from typing import ParamSpec

    from queued.model.new_job import NewJob

    P = ParamSpec("P")

T = TypeVar("T")


class Workflow:
    """The base of `JobContext`."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    @property
    def inherited_options(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def step_state(self) -> Steps:
        """For queued's own use: the steps of this attempt."""
        return self._steps

    @property
    def stored_steps(self) -> dict[str, Any]:
        """The results of the steps that earlier attempts have stored, by name, as JSON values."""
        stored = self._steps.earlier().values()
        return {step.name: value_of(step.result) for step in stored if step.has_value}

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls the function, and stores its result before returning it.

        A later attempt gets the stored result, and does not call the function.
        """
        result = StepResult(name, function)
        with self._steps.begin(name, CALL) as call:
            if (text := call.stored_result()) is not None:
                return result.decode_stored(text)  # type: ignore[no-any-return]
            with call.running_function():
                text = result.encode(function(*args, **kwargs))
            call.store(text)
        return result.decode(text)  # type: ignore[no-any-return]

    @overload
    async def astep(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def astep(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def astep(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """`step` for async code. It awaits what the function returns, if that is awaitable."""
        result, tasks = StepResult(name, function), _step_tasks()
        await tasks.load(self._steps)
        if (call := self._steps.begin(name, CALL)).stored:
            with call:
                return result.decode_stored(call.stored_result())
        return result.decode(await tasks.StepTask(call, partial(function, *args, **kwargs), result))

    def record_step(self, name: str, value: object) -> None:
        """For queued's own use: stores a step that a command has already carried out."""
        with self._steps.begin(name, CALL, heeds_cancel=False) as call:
            if call.stored is None:
                call.store(encode(value, "result"))

    def sleep(self, name: str, duration: timedelta | str) -> None:
        """Suspends the job, which frees its slot and spends no attempt.

        After `duration` the handler starts again from the top, and this call then returns.
        """
        duration = checked_delay(duration, "duration")
        waits.sleep(self._steps.begin(name, SLEEP), duration)

    def wait_signal(self, name: str, timeout: timedelta | str | None = None) -> Any:
        """Suspends the job until it gets the signal of this name, and returns the signal's data.

        After `timeout` it raises WaitTimeout. Either result stands on every later attempt.
        """
        timeout = None if timeout is None else checked_delay(timeout, "timeout")
        return waits.signal(self._steps.begin(name, SIGNAL), timeout)

    async def await_signal(self, name: str, timeout: timedelta | str | None = None) -> Any:
        """`wait_signal` for async code."""
        timeout = None if timeout is None else checked_delay(timeout, "timeout")
        return await self._await(waits.signal, name, SIGNAL, timeout)

    def call(self, name: str, new_job: NewJob[T]) -> T:
        """Enqueues a child once, suspends the job until it is final, and returns its result.

        It raises JobFailed if the child has failed or was cancelled.
        """
        return self.gather(name, [new_job])[0]

    async def acall(self, name: str, new_job: NewJob[T]) -> T:
        """`call` for async code."""
        return (await self.agather(name, [new_job]))[0]

    @overload
    def gather(
        self, name: str, new_jobs: Iterable[NewJob[T]], return_exceptions: Literal[False] = False
    ) -> list[T]: ...
    @overload
    def gather(
        self, name: str, new_jobs: Iterable[NewJob[T]], return_exceptions: bool
    ) -> list[T | JobFailed]: ...
    def gather(
        self, name: str, new_jobs: Iterable[NewJob[Any]], return_exceptions: bool = False
    ) -> list[Any]:
        """`call` for up to 100,000 children, with their results in the order given.

        It waits until all are final. With `return_exceptions`, the list has a JobFailed for each
        child that did not complete. Otherwise it raises that of the first.
        """
        arguments = waits.checked_children(new_jobs), self.inherited_options, return_exceptions
        return waits.children(self._steps.begin(name, CHILDREN), *arguments)

    @overload
    async def agather(
        self, name: str, new_jobs: Iterable[NewJob[T]], return_exceptions: Literal[False] = False
    ) -> list[T]: ...
    @overload
    async def agather(
        self, name: str, new_jobs: Iterable[NewJob[T]], return_exceptions: bool
    ) -> list[T | JobFailed]: ...
    async def agather(
        self, name: str, new_jobs: Iterable[NewJob[Any]], return_exceptions: bool = False
    ) -> list[Any]:
        """`gather` for async code."""
        arguments = waits.checked_children(new_jobs), self.inherited_options, return_exceptions
        results: list[Any] = await self._await(waits.children, name, CHILDREN, *arguments)
        return results

    async def _await(self, wait: Callable[..., Any], name: str, kind: str, *args: Any) -> Any:
        tasks = _step_tasks()
        await tasks.load(self._steps)
        return await tasks.wait_in_thread(wait, self._steps.begin(name, kind), *args)


def _step_tasks() -> ModuleType:
    from queued.worker.context import step_tasks  # Sync workers start sooner without asyncio.

    return step_tasks
