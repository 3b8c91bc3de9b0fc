"""A user's shell, in a folder with a small project."""

import json
import os
import pty
import shlex
import subprocess
import sys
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
        shown = b""
        with self.popen(command, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            with suppress(OSError):  # how a terminal tells of its end
                while chunk := os.read(ours, 65536):
                    shown += chunk
        os.close(ours)
        assert process.returncode == 0, shown
        return shown.decode()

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
