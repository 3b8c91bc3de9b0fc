"""What later attempts get from a step, and suspensions in unusual places."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
import pydantic
import pytest
from sqlalchemy.exc import IntegrityError

import queued
from queued.testing import run_handler
from queued.worker.context import handled_errors


class Declined(Exception):
    def __init__(self, *, card):
        self.card = card

    def __str__(self):
        return f"Declined by {type(self.card).__name__}"


def raised_by(function, *args):
    with pytest.raises(Exception) as caught:
        function(*args)
    return caught.value


def again(error):
    return handled_errors.load(handled_errors.dump(error))


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        raised_by(open, "/nonexistent"),
        raised_by(json.loads, "{"),
        raised_by(b"\xff".decode),
        subprocess.CalledProcessError(1, ["false"], b"output"),
        httpx.HTTPStatusError("Gone", request=httpx.Request("GET", "/"), response=None),
        IntegrityError("insert", None, ValueError("duplicate")),
        Declined(card=object()),
        ExceptionGroup("several", [KeyError("a"), ExceptionGroup("inner", [OSError(2, "b")])]),
        queued.JobFailed(queued.Job.deleted(7, "child")),
        queued.WaitTimeout("Late.", "It waits."),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_handled_error_keeps_its_class_and_text(error):
    for _ in range(2):
        assert isinstance(rebuilt := again(error), type(error))
        assert (type(rebuilt).__name__, str(rebuilt)) == (type(error).__name__, str(error))


def test_a_handled_error_keeps_what_a_handler_acts_on():
    assert again(raised_by(open, "/nonexistent")).filename == "/nonexistent"
    assert again(queued.JobFailed(queued.Job.deleted(7, "child"))).job.id == 7
    fail = queued.Fail("No.", retry=False, delay="1m")
    assert again(fail).response == fail.response
    invalid = raised_by(pydantic.TypeAdapter(int).validate_python, "a")
    assert type(again(invalid)) is pydantic.ValidationError


@dataclass
class Receipt:
    total: int
    currency: str  # It has been added during a sleep.


def charge() -> Receipt:
    raise AssertionError("A stored step has run again.")


@pytest.mark.parametrize("method", ["step", "astep"])
def test_a_stored_result_that_no_longer_fits_names_its_step(method):
    run = run_handler(
        lambda payload, job: getattr(job, method)("charge", charge), steps={"charge": {"total": 1}}
    )
    assert run.state == "failed"
    assert "An earlier attempt stored a result for the step 'charge'" in run.error
    assert "currency: Field required" in run.error


def test_a_suspension_from_a_pool_does_not_run_the_clean_up_of_the_step_around_it():
    def handler(payload, job):
        def outer():
            try:
                with ThreadPoolExecutor() as pool:
                    pool.submit(job.sleep, "pause", "1h").result()
            finally:
                job.step("clean up", int)

        job.step("outer", outer)

    assert list(run_handler(handler).steps) == ["pause"]


def test_a_running_step_finishes_on_a_loop_that_the_handler_has_stopped():
    def handler(payload, job):
        async def slow(has_begun):
            has_begun.set()
            while not stopped:
                await asyncio.sleep(0)
            return "done"

        async def sleep(has_begun):
            await has_begun.wait()
            job.sleep("pause", "1h")

        async def branches():
            has_begun = asyncio.Event()
            await asyncio.gather(job.astep("slow", slow, has_begun), sleep(has_begun))

        try:
            loop.run_until_complete(branches())
        finally:
            stopped.append(True)

    loop, stopped = asyncio.new_event_loop(), []
    run = run_handler(handler)
    loop.close()
    assert (run.state, run.steps["slow"]) == ("pending", "done")
