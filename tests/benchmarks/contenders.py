"""How each queue is installed, fed, started and asked whether it has finished."""

import json
import socket
import sys
from dataclasses import dataclass

from . import daemon, install
from .backlogs import ONE_HANDLER
from .lab import PROGRAMS


@dataclass(frozen=True)
class Contender:
    settings: str
    stores_in_postgresql = True

    @property
    def name(self):
        return f"{self.title}, {self.settings}"

    def prepare(self, trial, backlog=ONE_HANDLER):
        trial.env["BENCH_HANDLERS"] = " ".join(backlog.names)
        trial.env["BENCH_MAX_RUNNING"] = str(backlog.limits.get("max_running", 0))
        self.install(trial)

    def install(self, trial):
        trial.run(*self.program(), "install")

    def load(self, trial, backlog, jobs):
        content = {"runs": backlog.runs(jobs), "fields": backlog.fields}
        (trial.folder / "backlog.json").write_text(json.dumps(content))
        trial.run(*self.program(), "load")

    def produce(self, trial, mode, jobs):
        """Return the seconds that `jobs` took to enqueue. One more job goes first, untimed."""
        return float(trial.run(*self.program(), mode, str(jobs)).split()[-1])

    def start(self, trial):
        for _ in range(2 if self.settings == "tuned" else 1):
            trial.start(*self.program(), "work", self.settings)

    def unfinished(self, trial):
        return trial.value(f"select exists (select from {self.unfinished_rows})")


class Queued(Contender):
    """Always one daemon at its defaults: `settings` picks sync or async handlers and client."""

    title, one_by_one, in_bulk = "queued", 3000, 150_000

    def program(self):
        return sys.executable, PROGRAMS / "with_queued.py", self.settings

    def prepare(self, trial, backlog=ONE_HANDLER):
        is_async = self.settings == "async"
        stamp = daemon.handler("stamp", "stamp_async" if is_async else "stamp")
        daemon.install(trial, backlog.config(is_async) + stamp)

    def load(self, trial, backlog, jobs):
        backlog.fill(trial.sql, jobs)

    def start(self, trial):
        daemon.start(trial)

    def unfinished(self, trial):
        return daemon.unfinished(trial)


class LastRelease(Queued):
    commit = install.LAST_RELEASE
    title = f"queued at {commit}"

    def prepare(self, trial, backlog=ONE_HANDLER):
        trial.env["PYTHONPATH"] = str(install.released(self.commit))
        super().prepare(trial, backlog)


class FirstRelease(LastRelease):
    commit = install.FIRST_RELEASE
    title = f"queued at {commit}"

    def unfinished(self, trial):
        return trial.value("select exists (select from queued.live)")


class PgQueuer(Contender):
    title, one_by_one, in_bulk = "PgQueuer", 3000, 75_000
    unfinished_rows = "pgqueuer"

    def program(self):
        return install.python(), PROGRAMS / "with_pgqueuer.py"


class Procrastinate(Contender):
    title, one_by_one, in_bulk = "Procrastinate", 1000, 12_000
    unfinished_rows = "procrastinate_jobs where status <> 'succeeded'"

    def program(self):
        return install.python(), PROGRAMS / "with_procrastinate.py"


class Graphile(Contender):
    title, one_by_one, in_bulk = "Graphile Worker", 1500, 75_000
    unfinished_rows = "graphile_worker._private_jobs"

    def program(self):
        return install.node(), PROGRAMS / "with_graphile.mjs"

    def install(self, trial):
        trial.env["NODE_PATH"] = str(install.node_modules())
        super().install(trial)


class Celery(Contender):
    """Redis runs as it comes, without fsync, and no result is stored: both favour Celery."""

    title, one_by_one, in_bulk = "Celery", 3000, 3000
    stores_in_postgresql = False

    def program(self):
        return install.python(), PROGRAMS / "with_celery.py"

    def install(self, trial):
        path = trial.folder / "redis.sock"
        trial.env["BENCH_REDIS"] = str(path)
        trial.start(install.redis_server(), "--port", "0", "--unixsocket", path)
        trial.wait_until("Redis listened", path.exists)

    def unfinished(self, trial):
        with socket.socket(socket.AF_UNIX) as redis:
            redis.connect(trial.env["BENCH_REDIS"])
            # Redis drops a key when it empties: these hold the waiting and the unacknowledged.
            redis.sendall(b"EXISTS celery unacked\r\n")
            return redis.recv(64) != b":0\r\n"


QUEUED, QUEUED_ASYNC = Queued("sync"), Queued("async")
FIRST_RELEASE, LAST_RELEASE = FirstRelease("sync"), LastRelease("sync")
PGQUEUER, TUNED_PGQUEUER = PgQueuer("defaults"), PgQueuer("tuned")
TUNED_GRAPHILE = Graphile("tuned")
# Each with a number of no-op jobs that takes it two or three seconds.
CONTENDERS = {
    QUEUED: 300_000,
    QUEUED_ASYNC: 300_000,
    PGQUEUER: 12_000,
    TUNED_PGQUEUER: 50_000,
    Procrastinate("defaults"): 800,
    Procrastinate("tuned"): 2000,
    Celery("defaults"): 2500,
    Celery("tuned"): 6000,
    Graphile("defaults"): 4000,
    TUNED_GRAPHILE: 150_000,
}
