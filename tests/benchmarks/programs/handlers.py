"""queued's handlers."""

import time

import tally


def noop(payload):
    tally.tick()


async def noop_async(payload):
    tally.tick()


def stamp(payload):
    tally.stamp(payload["sent"])


def stamp_if_sent(payload):
    (stamp if "sent" in payload else noop)(payload)


async def stamp_async(payload):
    tally.stamp(payload["sent"])


def answer(payload):
    tally.tick()
    return {"n": payload["n"], "status": "sent", "recipients": ["ana@example.com"]}


def log_and_answer(payload, job):
    job.log.info("Sent the receipt for order %d", payload["n"])
    return answer(payload)


def fail(payload):
    tally.tick()
    raise ValueError(f"Shard {payload['n'] % 7} refused the row")


def fail_a_tenth(payload):
    (fail if payload["n"] % 10 == 0 else noop)(payload)


def fail_at_first(payload, job):
    tally.tick()
    if job.attempt == 1:
        raise ConnectionError("The server was not there")


def sleep(payload):
    tally.tick()
    time.sleep(payload["seconds"])


async def sleep_async(payload):
    import asyncio  # Not at the top, where it would slow the start of every sync worker.

    tally.tick()
    await asyncio.sleep(payload["seconds"])


def note_run(payload):
    """Writes down its key, its start and its end."""
    tally.tick()
    began = time.monotonic()
    time.sleep(0.005)
    with open("runs", "a") as runs:
        runs.write(f"{payload['key']} {began} {time.monotonic()}\n")


def steps(payload, job):
    """With `resume`, it returns the seconds of its first pass over the steps, and of its second."""
    began = time.monotonic()
    for number in range(payload["steps"] - ("resume" in payload)):
        job.step(str(number), _counted, number)
    seconds = time.monotonic() - began
    if "resume" in payload:
        first_s = job.step("seconds", lambda: seconds)
        job.sleep("resume", "1ms")
        return [first_s, seconds]
    return None


def _counted(number):
    tally.tick()
    return number
