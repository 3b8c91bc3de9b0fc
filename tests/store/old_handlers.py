"""Handlers that both the last release and this one can run."""

import os

from handlers import pass_gate, trace

import queued


def staged(payload, job):
    """Follows its payload until the file `upgraded` exists. From then on it completes."""
    trace("start", job)
    if os.path.exists("upgraded"):
        pass_gate(payload.get("gate", "upgraded"))
        trace("end", job)
        return {"parents": sorted(map(int, job.results))}
    if "percent" in payload:
        job.progress("copying", percent=payload["percent"])
    if job.attempt <= payload.get("failures", 0):
        return queued.fail("Not yet", retry=True, delay=payload.get("delay", "1ms"))
    if "waits" in payload:
        return queued.wait("Warming up", delay=payload["waits"], data={"cursor": 7})
    if payload.get("crashes"):
        os._exit(1)
    if payload.get("hangs"):
        pass_gate("never")
    return queued.success("Done", data=payload)
