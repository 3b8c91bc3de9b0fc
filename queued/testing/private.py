"""A real queue that belongs to one test."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from queued.client import Client
from queued.config.locate import DEFAULT_SCHEMA, find_config
from queued.devdb import PrivatePostgres
from queued.errors import ConfigError, QueuedError
from queued.job import Job
from queued.store.admin.recreate import recreate
from queued.store.driver.session import drive

_ANY_PAYLOAD = object()
_ALL = 1_000_000
_JOBS_SHOWN = 20


class PrivateQueue:
    """A queue on a PostgreSQL of its own, which runs within a `with` block."""

    def __init__(self, config: str | os.PathLike[str] | None = None, folder: Path | None = None):
        """`config` is for `drain`. Without a `folder`, the database is in a temporary one."""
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
        return self.client.jobs(name=name, limit=_ALL)[::-1]

    def assert_enqueued(self, name: str, payload: object = _ANY_PAYLOAD, **fields: Any) -> Job:
        """Returns the one job that has this name, this payload and these values of its fields."""
        __tracebackhide__ = True
        return self._expect(1, name, payload, fields)[0]

    def assert_not_enqueued(self, name: str, payload: object = _ANY_PAYLOAD, **fields: Any) -> None:
        """Fails if any job has this name, this payload and these values of its fields."""
        __tracebackhide__ = True
        self._expect(0, name, payload, fields)

    def _expect(self, count: int, name: str, payload: object, fields: dict[str, Any]) -> list[Job]:
        __tracebackhide__ = True
        for key in fields.keys() - Job.__annotations__.keys():
            raise TypeError(f"A job has no field {key}. It has: {', '.join(Job.__annotations__)}.")
        wanted = {"name": name, **fields} | (
            {} if payload is _ANY_PAYLOAD else {"payload": payload}
        )
        jobs = self.jobs()
        found = [job for job in jobs if all(getattr(job, key) == wanted[key] for key in wanted)]
        if len(found) != count:
            shown = dict.fromkeys(["id", *wanted, "payload"])
            lines = [
                f"\n  {_format_fields({key: getattr(job, key) for key in shown})}"
                for job in (found or jobs)[-_JOBS_SHOWN:]
            ]
            raise AssertionError(
                f"Expected {'one' if count else 'no'} job with {_format_fields(wanted)}, and found "
                f"{len(found)} among {len(jobs)}.{''.join(lines)}"
            )
        return found

    def drain(self, timeout_s: float = 60) -> list[Job]:
        """Runs all that is due with a real daemon, retries included, and returns `jobs()`."""
        config = find_config(None if self.config is None else Path(self.config))
        if config is None:
            raise ConfigError("There is no config to drain with: name one, or write ./queued.toml.")
        state_dir = self._postgres.folder / "state"
        try:
            daemon = subprocess.run(
                [sys.executable, "-P", "-m", "queued.testing.drain", config, state_dir],
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired as expired:
            print((expired.stdout or b"").decode(errors="replace"), end="")
            raise QueuedError(f"The queue was not drained within {timeout_s:g} s.") from None
        print(daemon.stdout.decode(errors="replace"), end="")  # pytest shows it if the test fails
        if daemon.returncode:
            raise QueuedError(f"The daemon failed: {daemon.stderr.decode(errors='replace')}")
        return self.jobs()


def _format_fields(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r:.200}" for key, value in values.items())
