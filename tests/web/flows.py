"""The handlers that the tests of a job's page run."""

import asyncio
import os
import time
from contextlib import suppress

import queued

TOML = "".join(
    f'[handlers.{name}]\ncall = "tests.web.flows:{name}"\nmax_attempts = 1\n'
    for name in ("order", "part", "fan_out", "branch", "many_steps", "refunded", "branches")
)


def decline():
    time.sleep(0.05)
    raise ValueError("card \x1b[31mdeclined\x1b[0m")


def order(payload, job):
    job.step("reserve", time.sleep, 0.05)
    job.gather("pack", [queued.NewJob("part", n) for n in (1, 2)])
    job.sleep("cooling-off", "3d")
    answer = job.wait_signal("approval", timeout="1d")
    job.sleep("second thoughts", "3d")
    return job.step("charge", decline if answer == {"card": "bad"} else dict)


def part(payload):
    if payload < 0:
        raise ValueError(f"Part {-payload} is missing")


def fan_out(payload, job):
    job.gather("parts", [queued.NewJob(name, each) for name, each in payload])


def branch(payload, job):
    job.gather(
        "leaves",
        [*[queued.NewJob("unserved")] * payload, queued.NewJob("unserved", unique_key="shared")],
    )


def many_steps(payload, job):
    for number in range(payload):
        job.step(f"row {number}", int, number)
    with suppress(ValueError):
        job.step("optional", decline)
    raise KeyError("outside any step")


def refunded(payload, job):
    try:
        job.step("ship", decline)
    except ValueError as error:
        job.step("refund", dict)
        raise RuntimeError("not shipped") from error


async def branches(payload, job):
    await asyncio.gather(job.astep("good", asyncio.sleep, 0), job.astep("bad", decline))


def talks_once(payload, job):
    if job.attempt == 1:
        print("\x1b[1;32mfirst\x1b[0m try")
        raise queued.Fail("again")
    while not os.path.exists("gate"):
        time.sleep(0.01)
    print("second try")
