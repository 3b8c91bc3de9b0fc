"""Structured log records, and the output that is stored with a job."""

import shutil
from pathlib import Path

import psycopg
import pytest

from queued.client import calls
from queued.store.reports.output import START
from tests.support import talkers


@pytest.fixture
def daemon(app):
    shutil.copy(talkers.__file__, Path(app.folder, "handlers.py"))
    return app.run(
        "one_line",
        "records",
        "gated",
        "threads",
        'flood_and_crash\nkeep_output = "2K"\nmax_attempts = 2',
        toml="[queues.default]\nconcurrency = 1\n"
        '[handlers.unkept]\ncall = "handlers:one_line"\nkeep_output = "none"',
    )


def parts(client, job_id):
    return client.session.perform(calls.output(job_id, START)).parts


def test_records_keep_their_fields_and_threads_belong_to_the_running_job(daemon, client):
    job_id = client.enqueue("records")
    named = daemon.wait_for("job.output", job_id=job_id, logger="queued.job", level="info")
    assert named["line"].startswith("2 done rows=3 share='5%'")
    assert [named[key] for key in ("rows", "name", "extra_level", "extra_job_id")] == [3, "n", 1, 0]
    failure = daemon.wait_for("job.output", job_id=job_id, logger="shop", level="critical")
    assert (failure["line"], failure["ids"]) == ("two\nlines", [1, {"a": None}])
    assert (failure["bad"], failure["nan"]) == ("<unprintable Unprintable>", "nan")
    assert failure["traceback"].endswith("ValueError: why")
    assert client.wait(job_id, 30).state == "completed"
    assert "CRITICAL shop: two\nlines ids=[1, {'a': None}]" in parts(client, job_id)[0].text

    _, second = client.enqueue_many("threads", [{"first": True}, {"first": False}])
    daemon.wait_for("job.output", job_id=second, line=f"own {second}")
    for line in (f"leftover {second}", f"its child {second}"):
        daemon.wait_for("job.output", job_id=second, line=line)


def test_output_is_stored_by_the_time_of_the_outcome(daemon, app, client):
    job_id = client.enqueue("flood_and_crash")
    assert client.wait(job_id, 30).state == "failed"
    found = parts(client, job_id)
    assert [part.attempt for part in found] == [1, 1, 2, 2]
    for head, tail in (found[:2], found[2:]):
        whole = "".join(f"é {head.attempt} {number}\n" for number in range(5000))
        assert whole.startswith(head.text)
        assert whole.endswith(tail.text)
        kept = len((head.text + tail.text).encode())
        assert 1800 < kept <= 2048
        assert kept + tail.omitted_bytes == len(whole.encode())

    ids = client.enqueue_many("one_line", [{}] * 200)
    unkept = client.enqueue("unkept")
    client.wait(unkept, 30)
    assert not parts(client, unkept)
    for each in ids:
        client.wait(each, 30)
        assert [part.text for part in parts(client, each)] == [f"I am {each}\n"]
    with psycopg.connect(app.dsn) as connection:
        writes = "select count(distinct xmin::text) from queued.job_output where job_id = any(%s)"
        assert connection.execute(writes, [ids]).fetchone()[0] < 100
        connection.execute("select queued.purge(%s)", [ids])
        assert connection.execute(writes, [ids]).fetchone()[0] == 0
        connection.execute("lock queued.job_output")
        late = client.enqueue("one_line")
        assert client.wait(late, 30).state == "completed"


def test_the_commands_show_output_while_the_job_runs(daemon, app, client):
    job_id = client.enqueue("gated")
    app.until(lambda: parts(client, job_id))
    assert app.cli("show", job_id).stdout.endswith("    before \\x1b[2J\n")
    app.open_gate()
    followed = app.cli("logs", job_id, "--follow")
    assert followed.stdout == "--- Attempt 1 ---\nbefore \\x1b[2J\nafter\n"
