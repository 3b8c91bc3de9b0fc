"""A step's return annotation in a worker whose Python has no pydantic."""

import sys
from datetime import date
from typing import Any, Literal, TypedDict

import pytest

from queued.testing import run_handler


class Tree(TypedDict):
    children: list["Tree"]


class Dated(TypedDict):
    day: date


def run_step(annotation, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    monkeypatch.delitem(sys.modules, "queued.tasks.conversion", raising=False)
    calls = []

    def function():
        calls.append("called")
        return ["a"]

    def handler(payload, job):
        try:
            return job.step("load", function)
        except Exception as error:
            return str(error)

    function.__annotations__["return"] = annotation
    return run_handler(handler).result, calls


@pytest.mark.parametrize("annotation", [date, tuple[str], "list[date] | None", Dated, "Unknown"])
def test_an_annotation_that_needs_conversion_fails_before_the_call(annotation, monkeypatch):
    result, calls = run_step(annotation, monkeypatch)
    assert "The step 'load' needs pydantic" in result
    assert calls == []


@pytest.mark.parametrize(
    "annotation",
    [list[str] | None, "dict[str, Any] | list[Literal['a']]", list[Literal["a"]], list[Any], Tree],
)
def test_json_types_need_no_conversion(annotation, monkeypatch):
    assert run_step(annotation, monkeypatch) == (["a"], ["called"])
