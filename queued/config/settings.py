"""Every setting, with its check, its default and its help. The reference is made from these.

A field with a description is a key of the file; `load` fills in the others. Defaults are written
as a user would write them, and pass through the same checks.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from queued.config import checks, cron
from queued.config.checks import RateLimit as RateLimit
from queued.config.checks import duration, located, one_of, plain, whole_number
from queued.config.cron import cron_line
from queued.config.flags import Flags
from queued.config.state_dirs import default_state_dir
from queued.model.options import MAX_PRIORITY
from queued.model.units import format_duration
from queued.protocol.tasks import TaskReport

DEFAULT_QUEUE = "default"
MAX_CONCURRENCY = 100_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_Duration = Annotated[timedelta, plain(duration())]
_Interval = Annotated[timedelta, plain(duration("10ms"))]
_KeptFor = Annotated[timedelta | None, plain(duration(), off="forever")]
_Limit = Annotated[int | None, plain(whole_number(1), off="none")]
_Flag = Annotated[bool, plain(checks.flag)]
_Name = Annotated[str, plain(checks.text)]


def _setting(default: object, help: str, **options: Any) -> Any:
    options["validate_default"] = default is not None
    return Field(default, description=help, **options)


def _derived(default: Any, shown_as: str, help: str) -> Any:
    """A setting whose default depends on where it is read."""
    return Field(default_factory=default, description=help, title=shown_as)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", hide_input_in_errors=True)

    @classmethod
    def file_keys(cls) -> list[str]:
        """The class's own come first."""
        keys = [name for name, each in cls.model_fields.items() if each.description]
        return sorted(keys, key=lambda name: name not in cls.__annotations__)


class DaemonSettings(Settings):
    """The [daemon] table."""

    tasks: Annotated[tuple[str, ...], plain(checks.module_names)] = _setting(
        (),
        'Modules to import. Each `@queued.task` that they define is a handler: `["shop.tasks"]`.',
    )
    celery: Annotated[str | None, plain(checks.celery_app)] = _setting(
        None, 'A Celery application. Each of its tasks is a handler: `"proj.celery:app"`.'
    )
    django: Annotated[str | None, plain(checks.settings_module)] = _setting(
        None,
        'A Django project: `"mysite.settings"`. Each of its tasks is a handler, and its database '
        "is the default for `[database]`.",
    )
    poll_interval: _Interval = _setting(
        "2s", "The longest wait between passes. A new job wakes the daemon at once."
    )
    stale_after: Annotated[timedelta, plain(duration("1s"))] = _setting(
        "60s", "Running jobs of a daemon that is silent for this long are recovered. At least 1s."
    )
    shutdown_grace: _Duration = _setting("60s", "How long running jobs get after SIGTERM.")
    state_dir: Annotated[Path, located(checks.path)] = _derived(
        default_state_dir,
        "`/var/lib/queued` for the service, else `~/.local/state/queued`",
        "Holds `pass.lock` and the control socket. The default follows `$STATE_DIRECTORY`, "
        "then `$XDG_STATE_HOME`. Without a writable home it is in `/tmp` or `/dev/shm`.",
    )
    python: Annotated[Path, located(checks.interpreter)] = _derived(
        lambda: Path(sys.executable),
        "the daemon's own",
        "The interpreter that has your handlers' packages. queued need not be among them.",
    )
    python_path: Annotated[tuple[Path, ...], located(checks.paths)] = _setting(
        (), "Folders to import handlers from. The config's own folder always follows them."
    )
    max_jobs_per_worker: _Limit = _setting(
        "none", "Replace a worker after this many jobs, and not only when its memory has grown."
    )

    @property
    def finders(self) -> list[tuple[str, str]]:
        """The functions that report the tasks of other frameworks, each with its argument."""
        if not self.django:
            return [("queued.celery.discovery:find", self.celery)] if self.celery else []
        celery = "find_named_celery" if self.celery else "find_celery"
        return [
            ("queued.django.discovery:find", self.django),
            (f"queued.django.discovery:{celery}", self.celery or self.django),
        ]

    @property
    def task_sources(self) -> list[str]:
        """The keys that are set, of those that name tasks."""
        return [key for key in ("tasks", "django", "celery") if getattr(self, key)]


class Log(Settings):
    """The [log] table."""

    level: Annotated[str, plain(one_of("debug", "info", "warning", "error"))] = _setting(
        "info", "`debug`, `info`, `warning` or `error`."
    )
    handler_output: _Flag = _setting(
        True, "`false` keeps what handlers print out of the log and the database."
    )


class Retention(Settings):
    """The [retention] table."""

    completed: _KeptFor = _setting("7d", 'How long completed jobs are kept, or `"forever"`.')
    cancelled: _KeptFor = _setting("7d", "The same for cancelled jobs.")
    failed: _KeptFor = _setting("30d", "The same for failed jobs.")


class QueueSettings(Settings):
    """A [queues.NAME] table."""

    concurrency: Annotated[int, plain(whole_number(1, MAX_CONCURRENCY))] = _setting(
        4, "How many of the queue's jobs run at once on this host."
    )
    poll_interval: _Interval = _derived(
        lambda: DaemonSettings().poll_interval,
        "the daemon's",
        "The longest wait between looks at this queue.",
    )


class Limit(Settings):
    """A [limits.NAME] table. A handler has the same keys, for a limit of its own."""

    max_running: _Limit = _setting("none", "The most jobs running at once, across all hosts.")
    rate_limit: Annotated[RateLimit | None, plain(checks.rate_limit, off="none")] = _setting(
        "none", 'The most starts in a period, across all hosts: `"100/1m"`.'
    )
    max_running_per_tenant: _Limit = _setting(
        "none", "The most jobs of one tenant running at once, across all hosts."
    )
    rate_limit_per_tenant: Annotated[RateLimit | None, plain(checks.rate_limit, off="none")] = (
        _setting("none", 'The most starts for one tenant in a period, across all hosts: `"60/1m"`.')
    )


class Handler(Limit):
    """A [handlers.NAME] table."""

    name: str
    source: Path
    imported_by: str | None = None  # for a task: its module in `[daemon] tasks`
    connects: bool = False  # See `DeclaredTask`.
    call: Annotated[str | None, plain(checks.import_path)] = _setting(
        None, 'A function, an async function or a class with `handle()`: `"app.mail:send"`.'
    )
    command: Annotated[tuple[str, ...] | None, located(checks.command)] = _setting(
        None, 'In place of `call`, a program and its arguments: `["php", "job.php"]`. No shell.'
    )
    persistent: _Flag = _setting(
        False, "`true` starts a `command` once for each worker, and sends it one job on each line."
    )
    queue: _Name = _setting(DEFAULT_QUEUE, "The queue whose slots the jobs use.")
    max_attempts: Annotated[int, plain(whole_number(1, 10_000))] = _setting(
        3, "Attempts in all, the first included, for jobs that do not bring their own number."
    )
    backoff: _Duration = _setting("5s", "The first retry's delay. It doubles, with jitter.")
    max_backoff: _Duration = _setting("1h", "The delay at which the doubling stops.")
    retry_on: Annotated[tuple[str, ...], plain(checks.exception_names)] = _setting(
        (), 'Exceptions to retry, subclasses included: `["ConnectionError"]`. Others are final.'
    )
    timeout: Annotated[timedelta | None, plain(duration("1ms"), off="none")] = _setting(
        "1h", 'The longest that an attempt may run, or `"none"`.'
    )
    memory_limit: Annotated[int | None, plain(checks.memory_size, off="none")] = _setting(
        "none", 'The most memory that an attempt may use: `"512M"`.'
    )
    keep_output: Annotated[int | None, plain(checks.output_size, off="none")] = _setting(
        "64K", 'The most output stored for an attempt: its start and its end. Or `"none"`.'
    )
    recover: Annotated[Literal["retry", "fail"], plain(one_of("retry", "fail"))] = _setting(
        "retry", '`"fail"` never runs an interrupted job again, and leaves it for review.'
    )
    on_failure: Annotated[str | None, plain(checks.text, off="none")] = _setting(
        "none", "The handler that gets one job whenever a job of this one fails for good."
    )
    on_cancel: Annotated[str | None, plain(checks.text, off="none")] = _setting(
        "none", "The handler that gets one job whenever a job of this one is cancelled."
    )
    setup: Annotated[str | None, plain(checks.import_path, off="none")] = _setting(
        "none", 'Called once in each worker, before the handler is imported: `"django:setup"`.'
    )
    preload: _Flag = _setting(
        False, "`true` imports the handler once, and forks its workers from that process."
    )
    middleware: Annotated[tuple[str, ...], plain(checks.import_paths)] = _setting(
        (),
        'Context managers around each attempt of a `call`: `["app.jobs:scope"]`. The first is '
        "outermost, and a handler's own come inside those of `[defaults]`.",
    )
    limit: Annotated[str | None, plain(checks.text, off="none")] = _setting(
        "none", "The `[limits.NAME]` that it shares with other handlers. Its own apply as well."
    )
    shared_limit: Limit | None = None  # the settings of `limit`
    directory: Annotated[Path, located(checks.folder)] = _derived(
        Path, "the config's folder", "The handler's working directory."
    )
    env: Annotated[dict[str, str], plain(checks.environment)] = _setting(
        {},
        'Environment variables: `{ APP_ENV = "prod" }`. They add to those of `[defaults]`.',
        repr=False,
    )
    env_file: Annotated[Path | None, located(checks.path)] = _setting(
        None, "A file of `NAME=value` lines. `env` wins over it."
    )


class Schedule(Settings):
    """A [schedules.NAME] table."""

    name: str
    handler: _Name = Field(description="The handler that runs the job.")
    cron: Annotated[str | None, plain(cron_line)] = _setting(
        None,
        'Five cron fields, `"30 2 * * *"`, or `@hourly`, `@daily`, `@weekly`, `@monthly`, '
        "`@yearly`.",
    )
    every: Annotated[timedelta | None, plain(duration("1s"))] = _setting(
        None, 'In place of `cron`, an interval: `"15m"`. Slots count from 1970-01-01 00:00 UTC.'
    )
    timezone: Annotated[str, plain(checks.time_zone)] = _setting(
        "UTC", 'The zone in which `cron` is read: `"Europe/Madrid"`.'
    )
    payload: Annotated[Any, plain(checks.payload)] = _setting({}, "The job's payload.", repr=False)
    overlap: _Flag = _setting(False, "`true` fires a slot even while the last run is still live.")
    priority: Annotated[int, plain(whole_number(-MAX_PRIORITY, MAX_PRIORITY))] = _setting(
        0, "The job's priority. Higher starts first."
    )
    tenant: Annotated[str | None, plain(checks.tenant)] = _setting(
        None, "The tenant whose share the job uses."
    )

    def next_after(self, moment: datetime) -> datetime:
        """The first slot later than `moment`, in UTC."""
        if self.every:
            return self.last_at_or_before(moment) + self.every
        return cron.next_after(str(self.cron), self.timezone, moment)

    def last_at_or_before(self, moment: datetime) -> datetime:
        """The latest slot that is not after `moment`, in UTC."""
        if self.every:
            return _EPOCH + (moment - _EPOCH) // self.every * self.every
        return cron.last_at_or_before(str(self.cron), self.timezone, moment)

    def describe(self) -> str:
        if self.every:
            return f"every {format_duration(self.every)}"
        return f"{cron.in_words(str(self.cron))} ({self.timezone})"


@dataclass(frozen=True)
class Config:
    """A whole configuration, with nothing left to merge or resolve but its tasks."""

    path: Path
    daemon: DaemonSettings
    log: Log
    retention: Retention
    queues: dict[str, QueueSettings]
    limits: dict[str, Limit]
    handlers: dict[str, Handler]
    schedules: dict[str, Schedule]
    modified_at: datetime
    defaults: Handler  # the settings of a handler that has none of its own
    # Gives the tasks' handlers, and all queues. It is None once `supervisor.with_tasks` has run.
    pending_tasks: (
        Callable[[TaskReport], tuple[dict[str, Handler], dict[str, QueueSettings]]] | None
    )
    flags: Flags = field(default_factory=Flags)
    fires_schedules: bool = True  # False in a test's drain
    warnings: tuple[str, ...] = ()  # from the search for tasks

    @property
    def file(self) -> Path | None:
        """`path`, unless the daemon runs on its flags alone."""
        return None if self.flags.replace_file(self.path) else self.path
