"""An application folder with a config and handlers, and real daemons that run on it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

from tests.support.waiting import PATIENCE_S, eventually


class Daemon:
    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        self.pid = self.process.pid
        self.lines = []
        self._events = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self.lines.append(line.decode())
                if line.startswith(b"{") and line.endswith(b"\n"):  # a kill can cut the last short
                    self._events.append(json.loads(line))

    def events(self, event, **fields):
        wanted = {"event": event, **fields}.items()
        return [seen for seen in list(self._events) if wanted <= seen.items()]

    def story(self):
        return "".join(line[:1500] for line in self.lines[-30:])

    def wait_for(self, event, count=1, **fields):
        """Returns the `count`th such event."""

        def seen():
            alive = self._reader.is_alive()
            found = self.events(event, **fields)[count - 1 :]
            assert found or alive, f"The daemon ended before {event}.\n{self.story()}"
            return found

        return eventually(seen, f"{event} {fields}", story=self.story)[0]

    def signal(self, signum):
        self.process.send_signal(signum)

    def wait(self):
        eventually(lambda: self.process.poll() is not None, "the daemon's exit", story=self.story)
        self._reader.join(PATIENCE_S)
        return self.process.returncode

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()


class App:
    """Its handlers are those of `handlers.py` beside this file, as the module `handlers`."""

    def __init__(self, folder, dsn):
        self.folder = folder
        self.dsn = dsn
        self.config = folder / "queued.toml"
        self.daemons = []
        folder.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("handlers.py"), folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in self.daemons:
            crashed = daemon.process.poll() == 1 and "Traceback" in "".join(daemon.lines)
            daemon.kill()
            print(daemon.story())
            assert not crashed

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def configure(self, *names, toml="", daemon="", defaults='backoff = "10ms"', file=None):
        """Each name is a function of `handlers`, perhaps followed by lines of its settings."""
        tables = []
        for entry in names:
            name, _, settings = entry.partition("\n")
            tables.append(f'[handlers.{name}]\ncall = "handlers:{name}"\n{settings}\n')
        state_dir = "" if "state_dir" in daemon else 'state_dir = "state"'
        if (python := os.environ.get("WORKER_PYTHON")) and "python =" not in daemon:
            daemon += f"\npython = {json.dumps(python)}"  # as `make test-versions` asks
        return self.write(
            file or self.config.name,
            f"[database]\ndsn = {json.dumps(self.dsn)}\n[daemon]\n{state_dir}\n{daemon}\n"
            f"[defaults]\n{defaults}\n{''.join(tables)}{textwrap.dedent(toml)}",
        )

    def _command(self, arguments):
        return [sys.executable, "-m", "queued", *map(str, arguments)]

    def start(self, *arguments, ready=True, env=None):
        environment = {**os.environ, **(env or {})}
        daemon = Daemon(self._command(["run", *arguments]), cwd=self.folder, env=environment)
        self.daemons.append(daemon)
        if ready:
            daemon.wait_for("daemon.ready")
        return daemon

    def run(self, *names, **settings):
        self.configure(*names, **settings)
        return self.start()

    def cli(self, *arguments, input=None, env=None):
        return subprocess.run(
            self._command(arguments),
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            input=input or "",
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_S,
            check=False,
        )

    def trace(self, event=None, **fields):
        """What the handlers say that they did, in order."""
        path = self.folder / "trace.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        wanted = {**fields, **({"event": event} if event else {})}.items()
        return [entry for entry in map(json.loads, lines) if wanted <= entry.items()]

    def wait_for_trace(self, event, count=1, **fields):
        return self.until(lambda: self.trace(event, **fields)[count - 1 :], f"{event} {fields}")[0]

    def until(self, condition, what="the condition", **options):
        def story():
            return "\n".join(daemon.story() for daemon in self.daemons)

        return eventually(condition, what, story=story, **options)

    def open_gate(self, name="gate"):
        """Lets the handlers that wait at this gate go on."""
        (self.folder / name).touch()
