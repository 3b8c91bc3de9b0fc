"""Runs queued's command line with the fault that the first argument names."""

import runpy
import sys

from queued.supervisor.slots.queue import QueueSlots
from queued.supervisor.workers import process


def raise_key_error(*_):
    raise KeyError("a bug in dispatch")


if __name__ == "__main__":
    match sys.argv.pop(1):
        case "key-error":
            QueueSlots.add = raise_key_error
        case "short-load-timeout":
            process.LOAD_TIMEOUT_S = 1
    runpy.run_module("queued", run_name="__main__")
