"""A program that stays running, and the ways in which it can misbehave."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest

from queued.system import processes

COMMAND = json.dumps([sys.executable, str(Path(__file__).parents[1] / "support/resident.py")])
FIELDS = "id name attempt max_attempts payload meta owner tenant group_key steps timed_out results"


def start(app, settings="", slots=1, **more):
    table = f"command = {COMMAND}\npersistent = true\n{settings}\n"
    toml = f"[queues.default]\nconcurrency = {slots}\n[handlers.a]\n{table}[handlers.b]\n{table}"
    return app.run(toml=toml, **more)


def run(client, do=None, value=None, name="a", **options):
    return client.wait(client.enqueue(name, {"do": do, "value": value}, **options), 30)


def output(sql, job):
    rows = sql("select text from queued.job_output where job_id = %s", job.id)
    return "".join(text for [text] in rows)


def test_handlers_share_one_start_and_each_job_has_its_own_line_and_output(app, client, sql):
    daemon = start(app)
    first = run(client, "print", "first", owner="ana", meta={"k": "v"}, group_key="g")
    large = "é\u2028" * 100_000
    second = run(client, value=large, name="b", after=[first.id])
    [[multiline]] = sql("""select queued.enqueue('a', E'{\\n"do":\\r\\nnull}')""")
    pids = {job.result["pid"] for job in (first, second, client.wait(multiline, 30))}
    given = first.result["job"]
    assert set(given) == {*FIELDS.split(), "failed_parents", "cancel_file"}
    assert [given[key] for key in ("owner", "meta", "group_key")] == ["ana", {"k": "v"}, "g"]
    assert second.result["job"]["payload"]["value"] == large
    assert second.result["job"]["results"] == {str(first.id): first.result}
    assert (output(sql, first), output(sql, second), len(pids)) == ("first\n", "", 1)
    assert json.loads(app.cli("call", "a", "{}").stdout)["job"]["id"] == 0
    assert app.cli("reload").returncode == 0
    assert run(client).result["pid"] not in pids
    assert daemon.stop() == 0
    assert len((app.folder / "ended").read_text().split()) == 3


@pytest.mark.parametrize(
    ("do", "value", "outcome", "error"),
    [
        ("crash", None, "crashed", "exited with status 1: ValueError: It broke"),
        ("close", None, "crashed", "The program closed descriptor 3"),
        ("hang", None, "timeout", "time"),
        ("grow", 200, "memory_limit", "memory"),
        ("write", "garbage\n", "failed", "Line 1 on descriptor 3 is malformed"),
        ("write", "\n", "failed", "it is blank"),
        ("write", '{"success": true, "id": 0}\n', "failed", "it is about job 0"),
    ],
)
def test_only_the_current_job_is_charged(app, client, do, value, outcome, error):
    limit = {"hang": 'timeout = "1s"', "grow": 'memory_limit = "100M"'}.get(do, "")
    start(app, f"max_attempts = 2\n{limit}")
    payloads = [{}] * 30 + [{"do": do, "value": value}] + [{}] * 30
    jobs = [client.wait(each, 30) for each in client.enqueue_many("a", payloads)]
    culprit = jobs.pop(30)
    assert (culprit.state, culprit.history[-1].outcome) == ("failed", outcome)
    assert error in culprit.last_error
    assert {(job.state, len(job.history)) for job in jobs} == {("completed", 1)}


@pytest.mark.parametrize("do", ["exit", "answer twice", "print later"])
def test_what_it_does_between_jobs_does_not_reach_the_next(app, client, sql, do):
    start(app, "max_attempts = 1")
    first = run(client, do)
    second = client.enqueue("a")
    app.until(lambda: client.get(second).state != "pending" or do == "exit")
    app.open_gate()
    job = client.wait(second, 30)
    assert (first.state, job.result["job"]["id"], len(job.history)) == ("completed", second, 1)
    assert (job.result["pid"] == first.result["pid"]) == (do == "print later")
    assert output(sql, job) == ""


@pytest.mark.parametrize(
    ("do", "value", "reason"),
    [
        ("close later", 0, "it closed its standard input"),
        ("close later", 3, "it closed descriptor 3"),
        pytest.param("hang later", None, "it did not read its next job", marks=pytest.mark.slow),
    ],
)
def test_no_job_is_charged_if_it_stops_taking_jobs(app, client, do, value, reason):
    daemon = start(app, 'recover = "fail"\ntimeout = "3s"')
    payloads = [{}] * 30 + [{"do": do, "value": value}] + [{}] * 30
    jobs = [client.wait(each, 30) for each in client.enqueue_many("a", payloads)]
    assert {(job.state, len(job.history)) for job in jobs} == {("completed", 1)}
    app.until(lambda: reason in "".join(daemon.lines))


def test_a_program_that_ignores_sigterm_ends_with_its_job_or_its_daemon(app, client):
    daemon = start(app, 'recover = "fail"')
    for end, state in ((partial(client.cancel, force=True), "cancelled"), (None, "failed")):
        job_id = client.enqueue("a", {"do": "ignore SIGTERM"})
        pid = int(app.until(lambda job_id=job_id: client.get(job_id).phase))
        if end:
            end(job_id)
        else:
            daemon.kill()
            app.start()
        assert client.wait(job_id, 30).state == state
        assert processes.is_zombie(pid)


def test_a_program_that_leaks_is_replaced(app, client):
    start(app)
    assert len({run(client, "leak", 60).result["pid"] for _ in range(6)}) > 1


def test_a_program_that_cannot_start_is_a_broken_handler(app, client):
    daemon = start(app)
    app.open_gate("broken")
    assert "before it read a job: The database is not up" in app.cli("check").stderr
    assert app.cli("reload").returncode != 0
    run(client, "exit")
    job_id = client.enqueue("a")
    assert "The database is not up" in daemon.wait_for("handler.broken")["error"]
    (app.folder / "broken").unlink()
    assert len(client.wait(job_id, 30).history) == 1


def test_it_reports_progress_and_is_cancelled_and_suspended(app, client):
    start(app)
    hanging = client.enqueue("a", {"do": "hang"})
    app.until(lambda: client.get(hanging).phase == "Hanging")
    client.cancel(hanging)
    assert client.wait(hanging, 30).state == "cancelled"
    slept = run(client, "sleep")
    assert slept.result["job"]["steps"] == {"before": slept.id, "nap": None}
    assert run(client, "signal", "10ms").result["job"]["timed_out"] == ["go"]
    assert "did not come in time" in run(client, "insist").last_error
    early = client.enqueue(
        "a", {"do": "signal"}, after=[late := client.enqueue("a", {"do": "signal"})]
    )
    client.signal(early, "go", "early")
    app.until(lambda: client.get(late).history and client.get(late).state == "pending")
    client.signal(late, "go", "late")
    steps = [client.wait(each, 30).result["job"]["steps"] for each in (early, late)]
    assert steps == [{"go": "early"}, {"go": "late"}]


@pytest.mark.slow
def test_a_program_that_never_reads_times_out(app, client):
    app.run(toml='[handlers.deaf]\ncommand = ["sleep", "999"]\npersistent = true\ntimeout = "1s"')
    job = client.wait(client.enqueue("deaf", "x" * 2**20, max_attempts=1), 60)
    assert job.history[-1].outcome == "timeout"
