"""What the chaos run acts on: one PostgreSQL, and three daemons that each reach it by a proxy."""

import json
import shutil
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

import queued
from queued.devdb import PrivatePostgres
from tests.chaos.checker import Disruption
from tests.chaos.proxy import Proxy
from tests.support.app import App, Daemon

STALE_AFTER_S = 3
_CONFIG = """
[retention]
completed = "forever"
[queues.default]
concurrency = 2
[queues.mixed]
concurrency = 4
[queues.async]
concurrency = 16
[queues.line]
concurrency = 2
[queues.flows]
concurrency = 2
[queues.programs]
concurrency = 2
[queues.bait]
concurrency = 1
[limits.api]
max_running = 2
rate_limit = "15/1s"
[handlers]
quick = { call = "workload:blocking" }
quick_async = { call = "workload:awaiting" }
blocking = { call = "workload:blocking", queue = "mixed", on_failure = "alert" }
built = { call = "workload:Built", queue = "mixed" }
once = { call = "workload:blocking", queue = "mixed", recover = "fail", on_failure = "alert" }
timed = { call = "workload:blocking", queue = "mixed", timeout = "200ms", max_attempts = 2 }
two_at_once = { call = "workload:blocking", queue = "mixed", max_running = 2 }
rated = { call = "workload:blocking", queue = "mixed", rate_limit = "20/1s" }
two_each = { call = "workload:blocking", queue = "mixed", max_running_per_tenant = 2 }
rated_each = { call = "workload:blocking", queue = "mixed", rate_limit_per_tenant = "3/1s" }
shared = { call = "workload:blocking", queue = "mixed", limit = "api" }
shared_async = { call = "workload:awaiting", queue = "async", limit = "api" }
command = { command = ["sh", "command.sh"], queue = "mixed" }
awaiting = { call = "workload:awaiting", queue = "async" }
neighbour = { call = "workload:awaiting", queue = "async" }
neighbour_once = { call = "workload:awaiting", queue = "async", recover = "fail" }
in_thread = { call = "workload:in_thread", queue = "async", timeout = "200ms", max_attempts = 2 }
in_line = { call = "workload:blocking", queue = "line" }
in_line_async = { call = "workload:awaiting", queue = "line" }
flow = { call = "workload:flow", queue = "flows", max_attempts = 20 }
bait = { call = "workload:bait", queue = "bait", max_attempts = 100 }
alert = { call = "workload:alert", queue = "mixed", on_failure = "alert" }
tick = { call = "workload:blocking", queue = "mixed" }
[schedules.tick]
handler = "tick"
every = "1s"
"""
_PROGRAM = f'command = [{json.dumps(sys.executable)}, "resident.py"]\npersistent = true'
_CONFIG += f"""
[handlers.resident]
{_PROGRAM}
queue = "programs"
[handlers.resident_once]
{_PROGRAM}
queue = "programs"
recover = "fail"
"""


@dataclass
class Host:
    name: str
    proxy: Proxy
    daemon: Daemon | None = None


class Cluster(ExitStack):
    """The first two daemons share a state_dir, as on one host. The first is never restarted."""

    def __init__(self, folder, product=None):
        """`product` is a folder with another copy of the package, to run in place of this one."""
        super().__init__()
        self.folder = folder
        self._env = {"PYTHONPATH": str(product)} if product else {}
        self.surprises = []  # daemons that ended unasked, or badly
        self.disruptions = []

    def start(self):
        # Only processes are killed, never the machine, so fsync would change nothing but the pace.
        self.server = self.enter_context(PrivatePostgres(self.folder / "db", {"fsync": "off"}))
        self.client = self.enter_context(queued.Client(self.server.dsn))
        self.producers_proxy = self.enter_context(Proxy(self.server.dsn))
        self.hosts = [Host(name, self.enter_context(Proxy(self.server.dsn))) for name in "abc"]
        self.app = app = App(self.folder / "app", self.server.dsn)
        self.callback(self._end_daemons)
        (app.folder / "gates").mkdir()
        for name in ("workload.py", "command.sh", "resident.py"):
            shutil.copy(Path(__file__).with_name(name), app.folder)
        for host, state_dir in zip(self.hosts, ("one", "one", "two"), strict=True):
            app.dsn = host.proxy.dsn
            settings = f'stale_after = "{STALE_AFTER_S}s"\nshutdown_grace = "500ms"'
            app.configure(
                toml=_CONFIG, daemon=f'{settings}\nstate_dir = "{state_dir}"', file=host.name
            )
        app.cli("migrate", "--config", "a", env=self._env).check_returncode()
        for host in self.hosts:
            self.launch(host)
        for host in self.hosts:
            host.daemon.wait_for("daemon.ready")

    def launch(self, host):
        host.daemon = self.app.start("--config", host.name, ready=False, env=self._env)

    @contextmanager
    def disrupting(self, pid=None):
        """Records a fault that may stop the jobs of one worker or daemon, or by default any job."""
        began = time.time()
        yield
        # A daemon may notice a fault, or lose its lease to it, some time after it has ended.
        self.disruptions.append(Disruption(pid, began, time.time() + STALE_AFTER_S))

    def revive(self):
        for host in self.hosts:
            if (status := host.daemon.process.poll()) is not None:
                story = host.daemon.story()
                # A fault has killed its first worker. systemd would start it again too.
                if not (status == 1 and "ended while loading: it was killed" in story):
                    self.surprises.append(f"Exit status {status}:\n{story}")
                self.launch(host)

    def ask(self, statement):
        with psycopg.connect(self.server.dsn) as connection:
            return connection.execute(statement).fetchall()

    def _end_daemons(self):
        for daemon in self.app.daemons:
            daemon.kill()
            (self.folder / f"daemon-{daemon.pid}.log").write_text("".join(daemon.lines))
