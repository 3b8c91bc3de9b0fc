"""Workflows that call children and wait for signals. Each effect is a line in `effects`."""

import asyncio
import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import queued


def effect(what):
    with open("effects", "a") as file:
        print(what, file=file)
    return what


def until_fixed(what):
    effect(what)
    if not os.path.exists("fixed"):
        raise ConnectionRefusedError(111, "Not yet")


@queued.task(name="square")
def square(n: int) -> int:
    effect(f"square {n}")
    if n < 0 and not os.path.exists("fixed"):
        raise queued.Fail("Negative.", retry=False)
    return n * n


@queued.task(name="meeting")
def meeting() -> datetime:
    return datetime(2030, 3, 28, 9, tzinfo=ZoneInfo("Europe/Madrid"))


@queued.task(name="squares")
def squares(numbers: list[int], lenient: bool = False, then_wait: bool = False):
    job = queued.current_job()
    found = job.gather("squares", map(square.prepare, numbers), return_exceptions=lenient)
    if then_wait:
        job.wait_signal("go")
    return [each.job.message if isinstance(each, queued.JobFailed) else each for each in found]


@queued.task(name="zone")
async def zone() -> str:
    job = queued.current_job()
    when, nine = await asyncio.gather(
        job.acall("meeting", meeting.prepare()), job.acall("nine", square.prepare(3))
    )
    return f"{when.tzinfo} {nine}"


@queued.task(name="tree")
def tree(depth: int) -> None:
    job = queued.current_job()
    if depth:
        job.gather("branches", [tree.prepare(depth - 1)] * 2)
    else:
        job.wait_signal("go")


@queued.task(name="approve")
def approve(timeout: str = "3d", fails: bool = False):
    job = queued.current_job()
    job.progress("Waiting for approval")
    if fails:
        until_fixed("try")
    try:
        answer = job.wait_signal("approval", timeout=timeout)
    except queued.WaitTimeout:
        answer = "expired"
    job.sleep("afterwards", "10ms")
    return answer


@queued.task(name="call_with")
def call_with(options: dict):
    job = queued.current_job()
    if options.pop("after", None):
        options["after"] = [job.id]
    return job.call("child", queued.NewJob("call_with", {"options": {}}, **options))


@queued.task(name="checkout")
def checkout() -> None:
    job = queued.current_job()
    job.step("charge", effect, "charge")
    try:
        job.sleep("wait", "10ms")
        job.step("ship", effect, "ship")
    except Exception:
        job.step("refund", effect, "refund")
        raise
    finally:
        job.step("close", effect, "close")


@queued.task(name="stubborn")
def stubborn() -> None:
    job = queued.current_job()
    for n in range(3):
        with suppress(BaseException):
            job.sleep(f"wait {n}", "10ms")
        with suppress(BaseException):
            job.enqueue("later", n, unique_key=str(n))
            job.step(f"send {n}", effect, f"send {n}")


@queued.task(name="fallback")
def fallback():
    job = queued.current_job()
    try:
        job.step("first", until_fixed, "first")
    except ConnectionRefusedError as error:
        errno = error.errno
        job.step("second", effect, "second")
    job.step("fix", Path("fixed").touch)
    job.sleep("wait", "10ms")
    return errno


async def _slow_step(job):
    async def work():
        effect("begin")
        while job.step_state.ending is None:
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.05)
        return effect("end")

    await job.astep("slow", work)


async def _sleeper(job):
    while not os.path.exists("effects"):
        await asyncio.sleep(0.001)
    job.sleep("wait", "10ms")


@queued.task(name="branches")
async def branches(in_group: bool) -> None:
    job = queued.current_job()
    if in_group:
        async with asyncio.TaskGroup() as group:
            group.create_task(_slow_step(job))
            group.create_task(_sleeper(job))
    else:
        await asyncio.gather(_slow_step(job), _sleeper(job))


def _fail_once(n):
    if not os.path.exists(f"failed {n}"):
        Path(f"failed {n}").touch()
        raise ConnectionError


@queued.task(name="flaky", retry_on=[ConnectionError], max_attempts=2)
def flaky() -> None:
    job = queued.current_job()
    for n in range(4):
        job.step(f"step {n}", _fail_once, n)
        job.sleep(f"wait {n}", "10ms")


@queued.task(name="repeats")
def repeats() -> None:
    job = queued.current_job()

    def enqueue():
        for payload in (0, 1, 2) if job.attempt == 1 else (0, 3, 4):
            job.enqueue("later", payload)
        if job.attempt == 1:
            raise queued.Fail("Again.")

    job.step("enqueue", enqueue)


@queued.task(name="tidy")
def tidy() -> None:
    job = queued.current_job()
    effect("started")
    while not job.cancel_requested:
        os.sched_yield()
    try:
        job.step("work", effect, "work")
    finally:
        job.step("clean up", effect, "clean up")
        square.enqueue(5)


@queued.task(name="blocks")
def blocks() -> int:
    return square.using(delay="1h").enqueue(2).result()
