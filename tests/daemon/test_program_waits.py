"""Sleeps and signals of both kinds of program, with a daemon and without one."""

import json
from pathlib import Path

import pytest

from queued.testing import PrivateQueue

HELPER = Path(__file__).parents[2] / "queued/helpers/queued.php"
PROGRAM = f"""<?php
require '{HELPER}';
$wait = function ($duration, $job) {{
    $first = $job->step('first', fn () => 1);
    $job->sleep('nap', $duration);
    return [$first, $job->waitSignal('go')];
}};
Queued\\run(['once' => $wait, 'stays' => $wait]);
"""
TABLES = """
[handlers.once]
command = ["php", "waits.php"]
[handlers.stays]
command = ["php", "waits.php"]
persistent = true
"""
NAMES = ("once", "stays")


@pytest.fixture(autouse=True)
def _program(app):
    app.write("waits.php", PROGRAM)
    app.configure(toml=TABLES)


def test_a_daemon_suspends_the_job_and_gives_it_the_signal(app, client):
    app.start()
    for name in NAMES:
        job_id = client.enqueue(name, "10ms")
        app.until(lambda job_id=job_id: len(client.get(job_id).history) == 2)
        client.signal(job_id, "go", "yes")
        assert client.wait(job_id, 30).result == [1, "yes"]


def test_call_goes_on_after_a_sleep_and_a_signal_that_it_is_given(app):
    for name in NAMES:
        called = app.cli("call", name, '"3d"', "--signal", "go", '"yes"')
        assert (called.returncode, called.stderr.count("Would sleep")) == (0, 1), called.stderr
        assert json.loads(called.stdout) == [1, "yes"]


def test_an_inline_drain_leaves_the_job_asleep_until_its_time(app):
    with PrivateQueue(app.config) as queue:
        ids = [queue.client.enqueue(name, "3d") for name in NAMES]
        assert [len(job.history) for job in queue.drain(5, inline=True)] == [1, 1]
        assert [job.state for job in queue.drain(inline=True, advance="3d")] == ["pending"] * 2
        for job_id in ids:
            queue.client.signal(job_id, "go", "yes")
        assert [job.result for job in queue.drain(inline=True)] == [[1, "yes"]] * 2
