"""Its import waits at the gate `imports`, and fails unless the file `service` exists."""

import os
from pathlib import Path

import handlers

import queued

Path("importing").write_text(f"{os.getpid()}\n")
handlers.pass_gate("imports")
if not os.path.exists("service"):
    raise ConnectionRefusedError("the shop's database is not up")

echo = handlers.echo


@queued.task
def ping() -> str:
    return "pong"
