"""A user's shell, in a folder with a small project."""

import fcntl
import json
import os
import pty
import shlex
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

import psycopg

import queued
from tests.support.waiting import eventually

TASKS = """
import time

def ok(payload):
    return payload

def boom(payload):
    raise ValueError(payload)

def linger(payload, job):
    job.progress("lingering")
    time.sleep(100)
"""
CONFIG = """
[daemon]
state_dir = "state"
poll_interval = "60s"
shutdown_grace = "0s"

[handlers]
ok.call = "tasks:ok"
boom.call = "tasks:boom"
linger.call = "tasks:linger"
"""


def _read_terminal(fd):
    with suppress(OSError):  # how a terminal tells of its end
        return os.read(fd, 65536)
    return b""


class Shell:
    def __init__(self, folder, dsn):
        self.folder, self.dsn = folder, dsn
        self.client = dsn and queued.Client(dsn)
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("QUEUED_")}
        self._env |= {"TERM": "xterm", "COLUMNS": "200"} | ({"QUEUED_DSN": dsn} if dsn else {})

    def write_project(self):
        (self.folder / "tasks.py").write_text(TASKS)
        (self.folder / "queued.toml").write_text(CONFIG)

    def add_config(self, text):
        with (self.folder / "queued.toml").open("a") as config:
            config.write(text)

    def sql(self, sql, *params):
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(sql, params or None)
            return cursor.fetchall() if cursor.description else None

    def popen(self, command, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [sys.executable, "-m", "queued", *shlex.split(command)],
            cwd=self.folder,
            env=self._env | (env or {}),
            **{"text": True, **pipes, **options},
        )

    def run(self, command, input=b"", env=None):
        process = self.popen(command, env, text=False)
        try:
            output = [stream.decode() for stream in process.communicate(input, timeout=60)]
        finally:
            process.kill()
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def ok(self, command, **options):
        result = self.run(command, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, command, **options):
        return json.loads(self.ok(f"{command} --json", **options))

    def fails(self, command, status, **options):
        """The error, which must be one line."""
        result = self.run(command, **options)
        assert (result.returncode, result.stderr.count("\n")) == (status, 1), result.stderr
        return result.stderr

    def on_terminal(self, command):
        ours, theirs = pty.openpty()
        with self.popen(command, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            shown = b"".join(iter(lambda: _read_terminal(ours), b""))
        os.close(ours)
        assert process.returncode == 0, shown
        return shown.decode()

    def converse(self, command, *exchanges):
        """Types each reply once its prompt is on the terminal. Returns the status and screen."""
        ours, theirs = pty.openpty()
        process = self.popen(
            command,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # so that Ctrl-C works
        )
        os.close(theirs)
        shown = b""
        try:
            for prompt, reply in exchanges:
                start = len(shown)
                while prompt.encode() not in shown[start:]:
                    shown += (chunk := _read_terminal(ours))
                    assert chunk, shown.decode()
                os.write(ours, reply.encode())
            shown += b"".join(iter(lambda: _read_terminal(ours), b""))
            return process.wait(60), shown.decode()
        finally:
            process.kill()
            os.close(ours)

    @contextmanager
    def started(self, command):
        with self.popen(command) as daemon:
            try:
                assert any("daemon.ready" in line for line in daemon.stdout), daemon.stderr.read()
                yield daemon
            finally:
                daemon.terminate()
                _, errors = daemon.communicate(timeout=60)
        assert daemon.returncode == 0, errors

    def start_job(self, name):
        job_id = self.client.enqueue(name)
        eventually(lambda: self.client.get(job_id).phase, f"job {job_id} to start")
        return job_id
