"""The handlers of the chaos run. Each writes down its own starts and ends for the checker.

While it runs, a job holds a lock that the kernel frees only when the run ends or its process dies.
A run that finds the lock taken has proof of an overlap, whatever any clock or table says.
"""

import asyncio
import ctypes
import fcntl
import os
import struct
import time
from contextlib import contextmanager
from datetime import timedelta

import queued

_TRACE = os.open("trace", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
_KEYS = 1 << 40  # the locks of keys lie beyond those of jobs


def _note(event, job, run):
    os.write(_TRACE, f"{event} {job.id} {job.attempt} {run} {time.time()}\n".encode())


def _take(fd, place):
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, place, 1, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


@contextmanager
def _running(payload, job):
    """Yields the name of this run, which the job returns. It names the daemon and the worker."""
    run = f"{os.getppid()}-{os.getpid()}-{time.monotonic_ns()}"
    fd = os.open("locks", os.O_RDWR | os.O_CREAT, 0o644)
    try:
        _note("start", job, run)
        if not _take(fd, job.id):
            _note("overlap", job, run)
        if "keys" in payload and not any(_take(fd, _KEYS + key) for key in payload["keys"]):
            _note("crowded", job, run)
        yield run
        _note("end", job, run)
    finally:
        os.close(fd)


def _act(payload, job, run):
    match payload.get("act"):
        case "raise":
            raise ValueError("as asked")
        case "flaky" if job.attempt == 1:
            return queued.fail("Not yet")
        case "wait" if time.time() < payload["until"]:
            _note("wait", job, run)
            return queued.wait(delay="200ms")
        case "crash" if job.attempt == 1:
            os._exit(3)
        case "hang":
            ctypes.PyDLL(None).sleep(600)
        case "unstorable":
            return {run}
        case "talk":
            print("a line of output\n" * 20)
            job.progress("talking", 50)
        case "patient":
            for _ in range(20):
                job.check_cancelled()
                time.sleep(0.03)
    return run


def _run_steps(payload, job, run):
    """Each step enqueues a job that is the same in every run, and one that is not.

    The job's act interrupts the second step after its enqueues.
    """

    def step(number):
        _note(f"step:{number}", job, run)
        for source in (payload["n"], run):
            job.enqueue("quick", {"act": f"child:{source}:{number}", "tenant": job.tenant})
        _note(f"sent:{number}", job, run)
        time.sleep(0.02)
        if number == 1 and _act(payload, job, run) != run:
            raise queued.Fail("Not yet")

    for number in range(payload["steps"]):
        job.step(str(number), step, number)
        _note(f"stored:{number}", job, run)
    job.sleep("rest", "100ms")


def _gather(payload, job, run):
    children = [
        queued.NewJob(
            "flow",
            {**child, "path": f"{payload['path']}.{place}"},
            max_attempts=2 if child.get("act") == "raise" else None,
        )
        for place, child in enumerate(payload["children"])
    ]
    try:
        results = job.gather("children", children, return_exceptions=payload["act"] != "strict")
    except queued.JobFailed:
        raise queued.Fail("A child did not complete.", retry=False) from None
    job.step("go on", int)  # From here on, the children's failures stand too.
    results = ["failed" if isinstance(each, queued.JobFailed) else each for each in results]
    _note(f"gathered={','.join(results)}", job, run)


def _wait_for_signal(payload, job, run):
    try:
        data = job.wait_signal("go", payload["timeout"] and timedelta(seconds=payload["timeout"]))
    except queued.WaitTimeout:
        data = "timeout"
    _note(f"signal={data}", job, run)
    job.sleep("again", "30ms")


def flow(payload, job):
    """A job of a tree. It may linger or crash after it has decided to suspend."""
    with _running(payload, job) as run:
        try:
            if "children" in payload:
                _gather(payload, job, run)
            if "timeout" in payload:
                _wait_for_signal(payload, job, run)
        except queued.Suspended:
            time.sleep(payload["linger"])
            if payload.get("act") == "crash":
                _act(payload, job, run)
            raise
        return _act(payload, job, run)


def blocking(payload, job):
    with _running(payload, job) as run:
        if "steps" in payload:
            _run_steps(payload, job, run)
        if "seconds" in payload:
            time.sleep(payload["seconds"])
        return _act(payload, job, run)


async def awaiting(payload, job):
    with _running(payload, job) as run:
        await asyncio.sleep(payload.get("seconds", 0))
        return _act(payload, job, run)


async def in_thread(payload, job):
    """Times out in a thread, which cancellation cannot stop. The thread holds the job's lock."""
    return await asyncio.to_thread(blocking, payload, job)


def alert(payload, job):
    """The on_failure handler. Some of its jobs fail too, which must enqueue nothing."""
    return blocking({"act": "raise" if payload["job_id"] % 3 == 0 else None}, job)


class Built:
    def __init__(self, **payload):
        self.payload = payload

    def handle(self, job):
        return blocking(self.payload, job)


def bait(payload, job):
    """Runs until a fault lets it go: the first attempt at one gate, and later ones at another."""
    with _running(payload, job) as run:
        gate = f"gates/{job.id}-{'first' if job.attempt == 1 else 'later'}"
        time.sleep(0.3)  # too slow to be claimed ahead, so an interruption counts
        with open(f"gates/{job.id}-{job.attempt}-parent", "w") as file:
            file.write(str(os.getppid()))
        while not os.path.exists(gate):
            time.sleep(0.01)
        return run
