"""The sync and async clients. Each method runs an operation from `calls` in a session."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast

from queued.client import calls, enqueueing, groups, rescheduling, schedules, signals
from queued.client.caller import Caller, own, own_tenant
from queued.config.locate import find_database
from queued.model.values import checked_integer, checked_text
from queued.store.driver.session import AsyncSession, Session
from queued.store.driver.statement import Operation

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=Caller)
S = TypeVar("S", Session, AsyncSession)


class _Caller(Generic[S]):
    """What an operation needs from the object whose method it is."""

    session: S
    owner: str | None
    tenant: str | None


class _Base(_Caller[S]):
    _session_type: type[S]

    def __init__(
        self,
        dsn: str | None = None,
        *,
        config: str | os.PathLike[str] | None = None,
        schema: str | None = None,
        max_connections: int = 10,
    ) -> None:
        """Connects on first use. The DSN defaults to $QUEUED_DSN, and then to the config file's."""
        checked_integer(max_connections, "max_connections", 1, 10_000)
        database = find_database(None if config is None else Path(config), dsn, schema)
        self.session = self._session_type(database, max_connections)
        self.owner: str | None = None
        self.tenant: str | None = None

    def as_owner(self, owner: str, *, tenant: str | None = None) -> Self:
        """Returns a client that sees only this owner's jobs, without their errors and history.

        With `tenant`, every job that it enqueues has that tenant.
        """
        confined = copy.copy(self)
        confined.owner = own(self, checked_text(owner, "owner"))
        confined.tenant = own_tenant(self, tenant)
        return confined


def _described_as(call: Callable[..., Any], method: F) -> F:
    """Gives a method its operation's name, text and annotations. It returns the operation's result,
    and `job.step` converts that by the annotation."""
    functools.update_wrapper(method, call)
    result = call.__annotations__["return"].removeprefix("Operation[").removesuffix("]")
    method.__annotations__ = call.__annotations__ | {"return": result}
    return method


def _blocking(
    call: Callable[Concatenate[C, P], Operation[T]],
) -> Callable[Concatenate[_Caller[Session], P], T]:
    def method(client: _Caller[Session], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client.session.perform(call(cast(C, client), *args, **kwargs))

    return _described_as(call, method)


def _awaiting(
    call: Callable[Concatenate[C, P], Operation[T]],
) -> Callable[Concatenate[_Caller[AsyncSession], P], Coroutine[Any, Any, T]]:
    async def method(client: _Caller[AsyncSession], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client.session.perform(call(cast(C, client), *args, **kwargs))

    return _described_as(call, method)


class _Part(_Caller[S]):
    """A group of a client's methods. It shares the client's session and confinement."""

    def __init__(self, client: _Caller[S]) -> None:
        self.session = client.session
        self.owner = client.owner
        self.tenant = client.tenant


class Schedules(_Part[Session]):
    """`client.schedules`: makes, reads and deletes schedules at run time."""

    put = _blocking(schedules.put)
    get = _blocking(schedules.get)
    list = _blocking(schedules.find)
    delete = _blocking(schedules.delete)
    run = _blocking(schedules.run)


class AsyncSchedules(_Part[AsyncSession]):
    """`Schedules` for asyncio."""

    put = _awaiting(schedules.put)
    get = _awaiting(schedules.get)
    list = _awaiting(schedules.find)
    delete = _awaiting(schedules.delete)
    run = _awaiting(schedules.run)


class _GroupPart(_Part[S]):
    def __init__(self, client: _Caller[S], key: str) -> None:
        super().__init__(client)  # type: ignore[arg-type]  # mypy does not bind S in super().
        self.key = checked_text(key, "group_key")


class Group(_GroupPart[Session]):
    """`client.group(key)`: counts, waits for, cancels and retries the jobs of a group."""

    counts = _blocking(groups.counts)
    wait = _blocking(groups.wait)
    cancel = _blocking(groups.cancel)
    retry = _blocking(groups.retry)


class AsyncGroup(_GroupPart[AsyncSession]):
    """`Group` for asyncio."""

    counts = _awaiting(groups.counts)
    wait = _awaiting(groups.wait)
    cancel = _awaiting(groups.cancel)
    retry = _awaiting(groups.retry)


class Client(_Base[Session]):
    """Enqueues and manages jobs. Threads can share it, and it can be created before a fork."""

    _session_type = Session

    enqueue = _blocking(enqueueing.enqueue)
    enqueue_many = _blocking(enqueueing.enqueue_many)
    enqueue_all = _blocking(enqueueing.enqueue_all)
    get = _blocking(calls.get)
    jobs = _blocking(calls.jobs)
    wait = _blocking(calls.wait)
    cancel = _blocking(calls.cancel)
    retry = _blocking(calls.retry)
    reschedule = _blocking(rescheduling.reschedule)
    signal = _blocking(signals.signal)

    @property
    def schedules(self) -> Schedules:
        """The schedules that this client may see."""
        return Schedules(self)

    def group(self, key: str) -> Group:
        """The jobs that have this `group_key`. An owner's groups are its own."""
        return Group(self, key)

    def close(self) -> None:
        """Closes the client's connections."""
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base[AsyncSession]):
    """`Client` for asyncio. It has the same arguments and methods; await those that do I/O.

    Asyncio tasks can share it, and it can be created before a fork.
    """

    _session_type = AsyncSession

    enqueue = _awaiting(enqueueing.enqueue)
    enqueue_many = _awaiting(enqueueing.enqueue_many)
    enqueue_all = _awaiting(enqueueing.enqueue_all)
    get = _awaiting(calls.get)
    jobs = _awaiting(calls.jobs)
    wait = _awaiting(calls.wait)
    cancel = _awaiting(calls.cancel)
    retry = _awaiting(calls.retry)
    reschedule = _awaiting(rescheduling.reschedule)
    signal = _awaiting(signals.signal)

    @property
    def schedules(self) -> AsyncSchedules:
        """The schedules that this client may see."""
        return AsyncSchedules(self)

    def group(self, key: str) -> AsyncGroup:
        """The jobs that have this `group_key`. An owner's groups are its own."""
        return AsyncGroup(self, key)

    async def close(self) -> None:
        """Closes the client's connections."""
        self.session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
