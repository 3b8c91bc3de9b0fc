"""The Redis in which the tests' tasks note what they did. queued does not use it."""

import importlib
import os
import socket
import subprocess
from contextlib import contextmanager

import redis


@contextmanager
def serving(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    os.environ.update(REDIS_HOST=host, REDIS_PORT=str(port))
    command = ["redis-server", "--bind", host, "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept connections" in line for line in server.stdout)
            yield connect()
        finally:
            server.terminate()


def connect():
    return redis.Redis(os.environ["REDIS_HOST"], int(os.environ["REDIS_PORT"]), socket_timeout=None)


def load_tasks():
    """Imports the tests' tasks. Those of Celery 5.3 would write to the Redis on the usual port."""
    importlib.import_module("t.integration.conftest").get_redis_connection = connect
    return importlib.import_module("t.integration.tasks")
