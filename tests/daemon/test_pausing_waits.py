"""A wait with a pause, from programs and in `queued.testing`."""

import json
from pathlib import Path

import pytest

from queued.store.queue import pauses
from queued.testing import PrivateQueue

HELPERS = Path(__file__).parents[2] / "queued/helpers"
PHP = f"""require '{HELPERS}/queued.php';
Queued\\run(['ask' => fn () => Queued\\wait('Busy', '1h', pause: true)]);"""
NODE = f"""const {{ run, wait }} = require("{HELPERS}/queued.cjs");
run({{ ask: () => wait("Busy", "1h", {{ pause: true }}) }});"""


def answering(**answer):
    return ["sh", "-c", 'echo "$0" >&3', json.dumps(answer)]


def table(command):
    return f"[handlers.ask]\ncommand = {json.dumps(command)}"


@pytest.mark.parametrize(
    "command",
    [answering(wait="1h", message="Busy", pause=True), ["php", "ask.php"], ["node", "ask.cjs"]],
    ids=["sh", "php", "node"],
)
def test_a_program_asks_for_a_pause(app, client, command):
    app.write("ask.php", f"<?php {PHP}")
    app.write("ask.cjs", NODE)
    app.run(toml=table(command))
    job_id = client.enqueue("ask")
    [paused] = app.until(lambda: client.session.perform(pauses.pauses()))
    job = client.get(job_id)
    assert (paused.name, paused.ends_at, job.message) == ("ask", job.run_at, "Busy")


def test_a_pause_that_is_not_a_boolean_is_malformed(app, client):
    app.run(toml=table(answering(wait="1h", pause="no")))
    assert "pause must be true or false" in client.wait(client.enqueue("ask"), 30).last_error


@pytest.mark.parametrize("inline", [True, False])
def test_a_drain_holds_the_other_jobs_until_it_has_advanced_past_the_pause(app, inline):
    app.configure("work", toml="[queues.default]\nconcurrency = 1")
    with PrivateQueue(app.config) as queue:
        code = "result = queued.wait(delay='1h', pause=True)"
        asking = queue.client.enqueue("work", {"code": code})
        other = queue.client.enqueue("work")
        queue.drain(inline=inline, advance="59m")
        assert queue.client.get(other).state == "pending"
        queue.client.cancel(asking)
        queue.drain(inline=inline, advance="1m")
        assert queue.client.get(other).state == "completed"
