"""Annotations that name what only a type checker imports. From Python 3.14 they need no quotes."""

import sys
from datetime import date
from importlib import import_module
from pathlib import Path

import pytest

from queued.testing import run_handler
from queued.worker.context.json_types import is_json_type
from queued.worker.loading import middleware

SOURCE = Path(__file__).parents[1] / "support" / "checked_only.py"


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The module, with its annotations deferred in the newest way that this Python has."""
    source = SOURCE.read_text()
    if sys.version_info >= (3, 14):
        source = source.replace("from __future__ import annotations", "")
    (tmp_path / "checked_only.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("checked_only")
    del sys.modules["checked_only"]


def test_a_middleware_may_use_them(module):
    assert middleware.checked(module.traced, "traced", is_async=False) is module.traced


def test_the_parameters_of_a_step_may_use_them(module):
    run = run_handler(module.handler)
    assert run.result == [repr(date(2030, 1, 1))] * 2, run.error


def test_the_result_of_a_step_may_not_and_the_error_says_so(module):
    assert "not only under TYPE_CHECKING" in run_handler(module.unconvertible).error
    assert not is_json_type(module.Price, vars(module))
