"""How a task's arguments and results are converted, with no database."""

import json
import pickle
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

import queued
from queued.testing import run_handler
from queued.worker.loading.mistakes import _fits_json
from tests.support import typed

SECRET = "hunter2"


def refuse(value):
    raise ValueError(f"{value} is bad")


class Customer(BaseModel):
    name: str = Field(alias="fullName")
    photo: bytes = b""


class Special(Customer):
    level: int = 1


@dataclass
class Box:
    sizes: dict[str, int]


def echo_of(kind):
    def echo(value: kind) -> kind:
        return value

    return queued.task(echo)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (UUID, uuid4()),
        (Decimal, Decimal("0.10")),
        (bytes, b"\x00\xff"),
        (float, 3),
        (int, 10**30),
        (timedelta, timedelta(days=400, microseconds=1)),
        (datetime, datetime(2030, 1, 1)),
        (dict[int, set[Path]], {1: {Path("a")}}),
        (list[Customer] | None, [Customer(fullName="Ana", photo=b"abc")]),
        (Box, Box({"a": 1})),
        (Any, {"success": False}),
    ],
)
def test_arguments_and_results_arrive_equal(kind, value):
    echo = echo_of(kind)
    run = run_handler(echo, echo.prepare(value).payload)
    assert run.state == "completed", run.error
    assert echo.converter.decode_result(json.dumps(run.result)) == value


def test_a_time_in_the_hour_that_repeats_is_accepted():
    moment = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Madrid"))
    [text] = echo_of(list[datetime]).prepare([moment]).payload["value"]
    assert datetime.fromisoformat(text) == moment.astimezone(UTC)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (int, "5"),
        (UUID, str(UUID(int=7))),
        (Decimal, 0.1),
        (float, float("nan")),
        (str, f"{SECRET}\0"),
        (str, "\ud800"),
        (Any, uuid4()),
        (Any, object()),
        (SecretStr, SecretStr(SECRET)),
        (Customer, Special(fullName=SECRET)),
        (Annotated[str, AfterValidator(refuse)], SECRET),
    ],
)
def test_an_argument_that_would_not_arrive_equal_is_refused_by_name(kind, value):
    with pytest.raises(queued.InvalidValue, match="value") as refused:
        echo_of(kind).prepare(value)
    assert refused.value.field == "value"
    assert SECRET not in str(refused.value)


@pytest.mark.parametrize(
    ("kind", "payload", "named"),
    [
        (list[Box], {"value": [{"sizes": {SECRET: SECRET}}]}, "value[0].sizes.*: Input should"),
        (Annotated[str, AfterValidator(refuse)], {"value": SECRET}, "value: is not valid"),
        (int, {}, "value: Field required"),
        (int, {"value": 1, "other": SECRET}, "other: is not expected"),
        (int, [SECRET], "the payload: Input should be an object"),
    ],
)
def test_a_stored_payload_that_does_not_fit_fails_without_its_values(kind, payload, named):
    run = run_handler(echo_of(kind), payload)
    assert run.state == "failed"
    assert named in run.error
    assert SECRET not in run.error + run.diagnostics


@pytest.mark.parametrize("value", [None, "five", queued.fail("No")])
def test_a_result_that_does_not_fit_fails_the_job(value):
    @queued.task
    def count() -> int:
        return value

    run = run_handler(count)
    assert (run.state, run.message) == (
        "failed",
        "The job ran, but its result could not be stored.",
    )


def test_mistakes_in_a_definition_or_a_call_are_named():
    with pytest.raises(TypeError, match="rest is variadic"):
        queued.task(lambda *rest: None)
    with pytest.raises(queued.ConfigError, match="value has the type .*JobContext"):
        echo_of(queued.JobContext).prepare(None)
    with pytest.raises(queued.ConfigError, match="'Missing' is not defined"):
        echo_of("Missing").prepare(None)
    with pytest.raises(queued.InvalidValue, match="'totl'"):
        typed.invoice.prepare(uuid4(), totl=1)
    with pytest.raises(queued.InvalidValue, match="dealy is not an option"):
        typed.invoice.using(dealy="1m")
    with pytest.raises(queued.InvalidValue, match="no connection of its own"):
        typed.invoice.using(connection=object()).prepare(uuid4())


def test_a_task_is_still_a_function_and_using_changes_a_copy():
    order = uuid4()
    assert pickle.loads(pickle.dumps(typed.invoice))(order, Decimal(2)) == (order, 4)
    later = typed.invoice.using(after=iter([1, 2])).using(priority=3)
    for _ in range(2):
        assert later.prepare(order).options == {"after": [1, 2], "priority": 3}
    assert typed.invoice.prepare(order).options == {}


def test_fail_wait_and_current_job_work_in_plain_handlers():
    run = run_handler(typed.plain_wait)
    assert (run.state, run.message, run.delay) == ("pending", "Not yet", timedelta(hours=1))
    run = run_handler(typed.plain_fail_in_a_group)
    assert (run.state, run.message) == ("failed", "Job 1 is no good")
    assert queued.current_job() is None


def test_run_handler_records_what_a_task_enqueues():
    order = {"order": str(uuid4())}
    [job] = run_handler(typed.async_parent, order).enqueued
    assert (job.name, job.payload, job.options) == (typed.invoice.name, order, {"delay": "1h"})


def test_run_handler_follows_the_decorator_unless_it_is_told_otherwise():
    seen = []

    def note(job):
        seen.append(job.name)
        return nullcontext()

    @queued.task(name="mail", retry_on=[ConnectionError], max_attempts=5, middleware=[note])
    def send() -> None:
        raise ConnectionResetError

    assert run_handler(send, attempt=4).state == "pending"
    assert seen == ["mail"]
    assert run_handler(send, attempt=5).state == "failed"
    assert run_handler(send, retry_on=[KeyError]).state == "failed"


def test_importing_tasks_loads_no_driver():
    code = "import sys, tests.support.typed; sys.exit('psycopg' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


class Shape(TypedDict):
    sides: int


def test_only_annotations_that_json_cannot_have_suggest_a_task():
    assert all(map(_fits_json, [dict, dict[str, Any], Shape, list[int] | None, Any, object, str]))
    assert not any(map(_fits_json, [UUID, Customer, Box | None, list[UUID], set[int]]))
