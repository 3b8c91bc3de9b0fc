"""A handler whose import the test controls through files in the app's folder."""

import os
import time

from handlers import pass_gate, trace

VERSION = 1

if os.path.exists("crash-at-load"):
    os._exit(3)
if os.path.exists("hold-imports"):
    with open(f"importing-{os.getpid()}", "w"):
        pass
    while not (os.path.exists(f"import-gate-{os.getpid()}") or os.path.exists("import-gate")):
        time.sleep(0.005)


def run(payload, job):
    trace("start", job, version=VERSION)
    if "gate" in payload:
        pass_gate(payload["gate"])
    return VERSION
