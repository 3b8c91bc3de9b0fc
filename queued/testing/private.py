"""A real queue that belongs to one test."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self

from queued.client import Client
from queued.client.calls import MAX_LIMIT
from queued.config.locate import DEFAULT_SCHEMA, Database, find_config
from queued.devdb import PrivatePostgres
from queued.errors import ConfigError, QueuedError
from queued.model.job import Job
from queued.model.values import checked_delay
from queued.store.admin.recreate import recreate
from queued.store.driver.session import drive
from queued.testing.expectations import Expectation
from queued.testing.lent_loop import LentLoop


class PrivateQueue:
    """A queue on a PostgreSQL of its own, which runs within a `with` block."""

    def __init__(self, config: str | os.PathLike[str] | None = None, folder: Path | None = None):
        """`config` is for `drain`. Without a `folder`, the database is in a temporary one.

        The attributes `client` and `dsn` lead to the queue.
        """
        self.config = config
        self._held = ExitStack()
        folder = folder or Path(self._held.enter_context(tempfile.TemporaryDirectory()))
        self._postgres = PrivatePostgres(folder, {"fsync": "off"})
        self.dsn = self._postgres.dsn
        self.client = Client(self.dsn, schema=DEFAULT_SCHEMA)

    def __enter__(self) -> Self:
        with self._held as held:
            held.enter_context(self._postgres)
            held.enter_context(self.client)
            self.reset()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables that point `queued.Client()` and the CLI at this queue."""
        return {"QUEUED_DSN": self.dsn, "QUEUED_SCHEMA": DEFAULT_SCHEMA}

    def reset(self) -> None:
        """Drops and recreates the queue. Other tables in its database are left alone."""
        with self.client.session.connection() as connection:
            drive(recreate(DEFAULT_SCHEMA), connection.run)

    def jobs(self, name: str | None = None) -> list[Job]:
        """Returns the jobs in all states, oldest first."""
        return self.client.jobs(name=name, limit=MAX_LIMIT)[::-1]

    def assert_enqueued(self, /, *args: Any, **kwargs: Any) -> Job:
        """Returns the one job that matches `(name, payload)` or `(task, its arguments)`.

        The job may be in any state, and a task's defaults count. What is left out matches anything.
        Keywords that name no argument are values of the job's fields.
        """
        __tracebackhide__ = True
        return Expectation(args, kwargs).check(1, self.jobs())[0]

    def assert_not_enqueued(self, /, *args: Any, **kwargs: Any) -> None:
        """Fails if any job matches. It takes what `assert_enqueued` takes."""
        __tracebackhide__ = True
        Expectation(args, kwargs).check(0, self.jobs())

    def drain(
        self, timeout_s: float = 60, *, inline: bool = False, advance: timedelta | str = "0s"
    ) -> list[Job]:
        """Runs all that is due, retries included, and returns `jobs()`.

        A real daemon runs the jobs or, with `inline`, this process does, where mocks apply.
        `advance` also runs what falls due within that time, without waiting for it.
        """
        run = self._drain_inline if inline else self._drain_with_daemon
        return self._drain(run, advance, timeout_s)

    async def adrain(self, timeout_s: float = 60, *, advance: timedelta | str = "0s") -> list[Job]:
        """`drain(inline=True)` for an async test. Async jobs run on the test's own event loop.

        Sync jobs run in another thread. Cancelling it cancels its async job, and starts no other.
        An asyncio task that a job leaves behind stays on the loop.
        """
        loop = LentLoop()
        run = partial(self._drain_inline, loop=loop)
        return await loop.lend_to(partial(self._drain, run, advance, timeout_s))

    def _drain(
        self,
        run: Callable[[Path, timedelta, float], bool],
        advance: timedelta | str,
        timeout_s: float,
    ) -> list[Job]:
        period = checked_delay(advance, "advance")
        config = find_config(None if self.config is None else Path(self.config))
        if config is None:
            raise ConfigError("There is no config to drain with: name one, or write ./queued.toml.")
        if not run(config, period, timeout_s):
            raise QueuedError(f"The queue was not drained within {timeout_s:g} s.")
        return self.jobs()

    def _drain_inline(
        self, config: Path, period: timedelta, timeout_s: float, loop: LentLoop | None = None
    ) -> bool:
        from queued.testing import inline  # Other tests need not import the supervisor.

        database = Database(self.dsn, DEFAULT_SCHEMA)
        return inline.drain(config, self.client, database, period, timeout_s, loop)

    def _drain_with_daemon(self, config: Path, period: timedelta, timeout_s: float) -> bool:
        arguments = [config, self._postgres.folder / "state", period.total_seconds()]
        try:
            daemon = subprocess.run(
                [sys.executable, "-P", "-m", "queued.testing.drain_daemon", *map(str, arguments)],
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired as expired:
            print((expired.stdout or b"").decode(errors="replace"), end="")
            return False
        print(daemon.stdout.decode(errors="replace"), end="")  # pytest shows it if the test fails
        if daemon.returncode:
            raise QueuedError(f"The daemon failed: {daemon.stderr.decode(errors='replace')}")
        return True
