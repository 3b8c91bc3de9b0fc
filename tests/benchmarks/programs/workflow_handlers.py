"""queued's workflows."""

import tally

import queued


def child(payload):
    tally.tick()
    return payload


def calls(payload, job):
    numbers = range(payload["children"])
    return sum(job.call(str(number), queued.NewJob("child", number)) for number in numbers)


def gathers(payload, job):
    numbers = range(payload["children"])
    return sum(job.gather("all", (queued.NewJob("child", number) for number in numbers)))


def waits(payload, job):
    tally.tick()
    return job.wait_signal("go")


def hoards(payload, job):
    """Stores a step for each of its megabytes, and reads them all when the signal has come."""
    steps = [job.step(str(number), _megabyte) for number in range(payload["megabytes"])]
    job.wait_signal("go")
    return sum(map(len, steps))


def _megabyte():
    tally.tick()
    return "x" * 1_000_000
