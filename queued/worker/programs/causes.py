"""Finds the error in what a program wrote before it failed, so that failures group by cause."""

from __future__ import annotations

import re
from typing import Any

from queued.model.outcome import Outcome
from queued.system import sandbox
from queued.worker import responses
from queued.worker.programs.process import Process

# PHP writes this to either stream, depending on its settings.
_PHP = re.compile(
    r"^(?:PHP )?(?:Fatal|Parse) error: +(?:Uncaught )?(.+?)(?: in \S+(?::| on line )\d+)?$", re.M
)
# For these, the last line of standard error is a stack frame or the runtime's version.
_ON_STDERR = (
    _PHP,
    re.compile(r'^(?:Exception in thread "[^"]*" )?((?=[\w.]*(?:Error|Exception)\b).*)$(?:\n.*$){0,20}?\n\s+at ', re.M),  # noqa: E501 (Node and Java)
    re.compile(r"\^\n\n?(.+)\n(?:.*\n){0,40}?\nNode\.js v"),  # Node, for any other thrown value
    re.compile(r"^(?=.* \([\w:]+\)$)\S+:\d+:in [`'].*?': (.+)", re.M),  # Ruby
)  # fmt: skip


def error_line(process: Process) -> str:
    """The line that says what went wrong, or else the last line of standard error."""
    stderr = process.text("stderr")
    searches = [(pattern, stderr) for pattern in _ON_STDERR] + [(_PHP, process.text("stdout"))]
    for pattern, text in searches:
        if found := pattern.findall(text):
            return str(found[-1]).strip()
    return stderr.strip().rpartition("\n")[2]


def failure(
    problem: str,
    process: Process,
    arguments: list[str],
    *,
    names_cause: bool = False,
    **fields: Any,
) -> Outcome:
    """A failure with the end of standard error as its diagnostics."""
    stderr = process.text("stderr")
    cause = error_line(process) if names_cause else ""
    diagnostics = f"{problem}\n{stderr if cause in stderr else process.text('stdout')}".strip()
    hint = sandbox.for_output(stderr, arguments)
    error = f"{problem}: {cause}" if cause else problem
    return responses.failure(error, diagnostics, hint, **fields)
