"""Counts jobs inside their handlers, in a mapped file for each process: no system call a job.

Times are CLOCK_MONOTONIC, which all processes share. with_graphile.mjs writes the same files.
"""

import mmap
import os
import struct
import time

RECORD = struct.Struct("dd")  # jobs started, and when the first one did
_record = None


def tick():
    (_record or _open_record())[0] += 1


def stamp(sent):
    """Count a job, and note how long after the call to enqueue it started."""
    delay = time.monotonic() - sent
    with open(f"{os.environ['BENCH_TALLY']}/delays", "a") as file:
        file.write(f"{delay}\n")
    tick()


def _open_record():
    global _record
    with open(f"{os.environ['BENCH_TALLY']}/{os.getpid()}.count", "x+b", buffering=0) as file:
        file.write(RECORD.pack(0, time.monotonic()))
        _record = memoryview(mmap.mmap(file.fileno(), RECORD.size)).cast("d")
    return _record


def _records(folder):
    contents = (path.read_bytes() for path in folder.glob("*.count"))
    return [RECORD.unpack(content) for content in contents if content]


def count(folder):
    # A shell command cannot map a file, so it appends a byte.
    by_commands = sum(path.stat().st_size for path in folder.glob("commands"))
    return by_commands + int(sum(jobs for jobs, _ in _records(folder)))


def starts(folder):
    """When each process started its first job, in order."""
    return sorted(started for _, started in _records(folder))


def first_start(folder):
    return starts(folder)[0]


def delays(folder):
    return [float(line) for line in (folder / "delays").read_text().split()]
