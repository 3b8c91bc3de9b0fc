"""On a kernel where a job could not be stopped for certain, queued refuses to run jobs."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import limited_kernel

MESSAGES = {
    "pidfd_open": "pidfd_open is not available (Function not implemented). queued needs it to",
    "children": "/proc/PID/task/*/children cannot be read (No such file or directory). queued",
}


def run_without(feature, shell, command):
    return subprocess.run(
        [sys.executable, "-P", limited_kernel.__file__, feature, *command.split()],
        cwd=shell.folder,
        env=os.environ | {"QUEUED_DSN": shell.dsn},
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.mark.parametrize("feature", MESSAGES)
@pytest.mark.parametrize("command", ["run --once", "check", "dev --once"])
def test_it_refuses_to_start_and_says_what_is_missing(shell, feature, command):
    job_id = shell.client.enqueue("ok")
    result = run_without(feature, shell, command)
    assert result.returncode == 78, result.stderr
    assert [name for name, message in MESSAGES.items() if message in result.stderr] == [feature]
    assert shell.client.get(job_id).state == "pending"


@pytest.mark.parametrize("feature", MESSAGES)
def test_doctor_reports_what_is_missing(shell, feature):
    findings = json.loads(run_without(feature, shell, "doctor --json").stdout)
    [kernel] = [finding for finding in findings if finding["check"] == "kernel"]
    assert kernel["verdict"] == "problem"
    assert MESSAGES[feature] in kernel["summary"]
