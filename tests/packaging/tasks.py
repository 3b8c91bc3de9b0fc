"""The application that the container runs."""

import getpass
import logging
import os
import subprocess
import time
from pathlib import Path

import queued

VERSION = "first"


def echo(payload):
    return payload


def talk(payload):
    for number in range(payload):
        print(f"line {number}", "." * 1000)
    logging.getLogger("app").warning("all said")


def boom(payload):
    print("about to fail")
    raise ValueError("boom")


def gated(payload):
    while not os.path.exists("/srv/app/gate"):
        time.sleep(0.02)
    return VERSION


def version(payload):
    return VERSION


def write(payload):
    Path(payload).write_text("written")


def mail(payload):
    subprocess.run(
        ["/usr/sbin/sendmail", "root"], input=f"Subject: {payload}\n\n".encode(), check=True
    )


def chain(payload):
    with queued.Client() as client:
        return client.enqueue("echo", payload)


def whoami(payload):
    return {"user": getpass.getuser(), "uid": os.getuid(), "environment": dict(os.environ)}
