"""A workflow that stores every kind of step, and then waits for a signal without a timeout."""

from contextlib import suppress

import queued


@queued.task(name="page")
def page(number: int) -> int:
    if number < 0:
        raise queued.Fail("Negative.", retry=False)
    return number


def ask_supplier() -> None:
    raise ConnectionError("No <b>answer</b>")


@queued.task(name="review")
def review() -> None:
    job = queued.current_job()
    job.step("count", len, "abc")
    with suppress(ConnectionError):
        job.step("supplier", ask_supplier)
    job.gather("pages", [page.prepare(1), page.prepare(-2)], return_exceptions=True)
    with suppress(queued.WaitTimeout):
        job.wait_signal("objection", timeout="1ms")
    job.wait_signal("draft", timeout="3d")
    job.progress("Reviewing", 80)
    job.wait_signal("approval")


@queued.task(name="part")
def part() -> None:
    queued.current_job().wait_signal("go")


@queued.task(name="whole")
def whole(parts: int) -> None:
    job = queued.current_job()
    job.progress("Parts")
    job.gather("parts", [part.prepare()] * parts)
    job.progress("Approval", 100)
    job.wait_signal("approval")
