"""An application that does at import what makes forking hard, as its environment asks."""

import logging
import os
import random
import socket
import subprocess
import sys
import threading
import time

from handlers import pass_gate, trace

IMPORTED_IN = os.getpid()
GENERATOR = random.Random()
SOURCE = open(__file__, "rb", buffering=0)  # noqa: SIM115
SOURCE.read(3)
MODEL = b"x" * (100 << 20)
logging.basicConfig(
    handlers=[logging.StreamHandler(sys.stderr), logging.FileHandler("/dev/stdout")],
    format="logged %(message)s",
)
threading.Thread(target=threading.Event().wait, name="refresher", daemon=True).start()
time.sleep(float(os.environ.get("IMPORT_SECONDS", 0)))
if path := os.environ.get("CONNECT_TO"):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)


def describe(payload, job):
    trace("start", job)
    pass_gate(payload.get("gate", "."))
    logging.warning(job.id)
    return {
        "template": IMPORTED_IN,
        "parent": os.getppid(),
        "random": random.random(),
        "generated": GENERATOR.random(),
        "read": SOURCE.read(2).decode(),
    }


def allocate(payload):
    held = b"x" * (payload["megabytes"] << 20)
    time.sleep(payload["seconds"])
    return len(held) >> 20


def abandon_child(payload, job):
    trace("child", job, child=subprocess.Popen(["sleep", "99"], start_new_session=True).pid)
    os._exit(7)
