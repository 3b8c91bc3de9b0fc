"""Connects to the first host of a DSN that accepts, without waiting for hosts that stay silent.

libpq tries one host at a time, and gives each the whole connect_timeout. Here each attempt starts
when the one before it has failed or has had a short head start, and the first to succeed is used.
"""

from __future__ import annotations

import asyncio
import os
import random
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent import futures
from typing import Any, Generic, TypeAlias, TypeVar

import psycopg

HEAD_START_S = 0.3

Options: TypeAlias = dict[str, Any]
C = TypeVar("C", bound=psycopg.BaseConnection[Any])


class AllHostsFailed(Exception):
    """`errors` has each host's error, in the order in which the attempts started."""

    def __init__(self, errors: list[psycopg.Error]) -> None:
        super().__init__()
        self.errors = errors


def _setting(options: Options, name: str, variable: str) -> str:
    return str(options.get(name, os.environ.get(variable, "")))


def _rounds(options: Options) -> list[list[Options]]:
    """The options for each host. A round starts only when the one before it has failed."""
    lists = {
        name: value.split(",")
        for name in ("host", "hostaddr", "port")
        if (value := _setting(options, name, f"PG{name.upper()}"))
    }
    if len(lists.get("port", ())) == 1:
        del lists["port"]
    count = len(lists.get("host") or lists.get("hostaddr", ()))
    if count < 2 or any(len(values) != count for values in lists.values()):
        return [[options]]  # psycopg explains lists that do not match
    hosts = [options | {name: lists[name][place] for name in lists} for place in range(count)]
    if _setting(options, "load_balance_hosts", "PGLOADBALANCEHOSTS") == "random":
        random.shuffle(hosts)
    if _setting(options, "target_session_attrs", "PGTARGETSESSIONATTRS") == "prefer-standby":
        kinds = ("standby", "any")
        return [[host | {"target_session_attrs": kind} for host in hosts] for kind in kinds]
    return [hosts]


class _Race(Generic[C]):
    """The attempts at one connection. It does no waiting, so both drivers share it."""

    def __init__(self, start: Callable[[Options], asyncio.Future[C] | futures.Future[C]]) -> None:
        self._start = start
        self._attempts: list[asyncio.Future[C] | futures.Future[C]] = []
        self._winner: C | None = None

    def waits(self, options: Options) -> Iterator[tuple[list[Any], float | None]]:
        """Yields the attempts to wait for, until one of them ends or the time given has passed."""
        for hosts in _rounds(options):
            while True:
                running = [each for each in self._attempts if not each.done()]
                for attempt in self._attempts:
                    if attempt.done() and not isinstance(attempt.exception(), psycopg.Error):
                        self._winner = attempt.result()
                        return
                if hosts:
                    self._attempts.append(self._start(hosts.pop(0)))
                    running.append(self._attempts[-1])
                if not running:
                    break
                yield running, HEAD_START_S if hosts else None

    def result(self) -> C:
        if self._winner is None:
            errors = [attempt.exception() for attempt in self._attempts]
            raise AllHostsFailed([each for each in errors if isinstance(each, psycopg.Error)])
        return self._winner

    def close_losers(self) -> None:
        for attempt in self._attempts:
            attempt.cancel()
            attempt.add_done_callback(self._close_if_lost)

    def _close_if_lost(self, attempt: Any) -> None:
        has_connected = not attempt.cancelled() and attempt.exception() is None
        if has_connected and attempt.result() is not self._winner:
            attempt.result().pgconn.finish()


def _in_thread(connect: Callable[..., C], options: Options) -> futures.Future[C]:
    """It uses a daemon thread, because an executor's would hold up the program's exit."""
    future: futures.Future[C] = futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(connect(**options))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="queued-connect", daemon=True).start()
    return future


def connect_first(connect: Callable[..., C], options: Options) -> C:
    """Raises AllHostsFailed. An attempt that loses is closed when it connects or times out."""
    if _rounds(options) == [[options]]:  # one host needs no thread
        try:
            return connect(**options)
        except psycopg.Error as error:
            raise AllHostsFailed([error]) from None
    race = _Race(lambda host: _in_thread(connect, host))
    try:
        for running, timeout in race.waits(options):
            futures.wait(running, timeout, futures.FIRST_COMPLETED)
        return race.result()
    finally:
        race.close_losers()


async def connect_first_async(
    connect: Callable[..., Coroutine[Any, Any, C]], options: Options
) -> C:
    """Raises AllHostsFailed. The attempts that lose are cancelled."""
    race = _Race(lambda host: asyncio.create_task(connect(**host)))
    try:
        for running, timeout in race.waits(options):
            await asyncio.wait(running, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return race.result()
    finally:
        race.close_losers()
