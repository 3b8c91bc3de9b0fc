"""The private server that all measurements share, and the database and processes of one trial."""

import itertools
import os
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from queued.devdb import PrivatePostgres

from .install import ROOT
from .programs import tally

PROGRAMS = Path(__file__).parent / "programs"
STALL_SECONDS = 90  # Celery can take over 30 s to fork 64 workers, and runs no job until then.
LIBPQ_VARIABLES = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "dbname": "PGDATABASE"}
# Any of these in the caller's shell could point a contender at a real database.
FOREIGN_SETTINGS = ("PG", "QUEUED_", "DATABASE_URL", "CELERY_", "GRAPHILE_", "PROCRASTINATE_")


class Lab:
    def __init__(self, server, folder, scale, limit_seconds):
        self.server, self.dsn = server, server.dsn
        self.folder, self.scale, self.limit_seconds = folder, scale, limit_seconds
        self._numbers = itertools.count()
        self._seeded = {}

    @classmethod
    @contextmanager
    def open(cls, scale, limit_seconds, settings=None):
        durable = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}
        # /tmp is often kept in memory, where fsync costs nothing.
        with (
            tempfile.TemporaryDirectory(prefix="queued-bench-", dir="/var/tmp") as folder,
            PrivatePostgres(Path(folder) / "postgres", durable | (settings or {})) as server,
        ):
            yield cls(server, Path(folder), scale, limit_seconds)

    def scaled(self, jobs, at_least=10):
        return max(at_least, round(jobs * self.scale))

    def execute(self, statement):
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchone()[0] if cursor.description else None

    @contextmanager
    def trial(self, seed=None):
        """A trial on an empty database, or on the one that `seed(trial)` has filled, once."""
        with ExitStack() as cleanup:
            if seed is None:
                database = self._create_database()
                cleanup.callback(self.execute, f"drop database {database} with (force)")
            else:
                database = self._seeded.get(seed) or self._seed(seed)
                # A trial that fails may leave jobs behind, so only success keeps the database.
                del self._seeded[seed]
            yield self._trial_on(database, cleanup)
            if seed is not None:
                self._seeded[seed] = database

    def _seed(self, seed):
        database = self._create_database()
        with ExitStack() as cleanup:
            trial = self._trial_on(database, cleanup)
            seed(trial)
            trial.settle()
        self._seeded[seed] = database
        return database

    def _create_database(self):
        name = f"bench_{next(self._numbers)}"
        self.execute(f"create database {name}")
        return name

    def _trial_on(self, database, cleanup):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.folder))
        return Trial(self, make_conninfo(self.dsn, dbname=database), Path(folder), cleanup)


class Trial:
    """Everything that it starts or opens ends with it."""

    def __init__(self, lab, dsn, folder, cleanup):
        self.lab, self.dsn, self.folder, self.cleanup = lab, dsn, folder, cleanup
        self.sql = self.connect(autocommit=True)
        self.logs = {}
        self.daemons = []  # queued's supervisors, as psutil processes
        parts = conninfo_to_dict(dsn)
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(FOREIGN_SETTINGS)},
            **{name: str(parts[key]) for key, name in LIBPQ_VARIABLES.items() if key in parts},
            "QUEUED_DSN": dsn,
            "BENCH_TALLY": str(folder),
            "PYTHONPATH": str(ROOT),
        }

    def connect(self, **options):
        connection = psycopg.connect(self.dsn, **options)
        self.cleanup.callback(connection.close)
        return connection

    def value(self, query, *parameters):
        row = self.sql.execute(query, parameters or None).fetchone()
        return row and row[0]

    def settle(self):
        """Do now the upkeep that loading has earned, so that it does not fall on the clock."""
        self.sql.execute("vacuum analyze")
        self.sql.execute("checkpoint")

    def run(self, *command):
        done = subprocess.run(
            command,
            env=self.env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=self.lab.limit_seconds,
        )
        if done.returncode:
            raise RuntimeError(f"A command exited with {done.returncode}\n{command}\n{done.stderr}")
        return done.stdout

    def start(self, *command, stop_with=signal.SIGKILL):
        log = self.folder / f"{len(self.logs)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,  # not a session, which Linux may give its own share of CPU
            )
        self.logs[process] = log
        self.cleanup.callback(_stop, process, stop_with)
        return process

    def wait_until(self, what, condition):
        """Return the time at which the condition was seen to hold."""
        began = checked = time.monotonic()
        jobs = tally.count(self.folder)
        while not condition():
            now = time.monotonic()
            if any(process.poll() is not None for process in self.logs):
                raise self._failure(f"A process ended before {what}")
            if now - began > self.lab.limit_seconds:
                raise self._failure(f"The time limit came before {what}")
            if now - checked > STALL_SECONDS:
                before, jobs, checked = jobs, tally.count(self.folder), now
                if jobs == before:
                    raise self._failure(f"Stalled before {what}")
            # Looking takes processor time from the contender, so look less as the wait grows.
            time.sleep(min(0.1, max(0.002, 0.03 * (now - began))))
        return time.monotonic()

    def wait_for_outcomes(self, jobs, unfinished):
        """Return the time by which `jobs` handlers had run and every outcome was stored."""
        # Each new wait looks often again, so the end is seen within about 1% of the whole.
        self.wait_until("most jobs had run", lambda: tally.count(self.folder) >= 0.8 * jobs)
        self.wait_until(f"{jobs:,} jobs had run", lambda: tally.count(self.folder) >= jobs)
        stored = self.wait_until("the outcomes were stored", lambda: not unfinished())
        if tally.count(self.folder) != jobs:
            raise self._failure(f"Expected {jobs:,} runs")
        return stored

    def _failure(self, problem):
        tails = "\n".join(log.read_text(errors="replace")[-2000:] for log in self.logs.values())
        return RuntimeError(f"{problem} ({tally.count(self.folder):,} ran)\n{tails}")


def _stop(process, first_signal):
    process.send_signal(first_signal)
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
