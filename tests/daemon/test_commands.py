"""Any program as a handler."""

import json
from base64 import b64encode

import psutil
import pytest

# The payload is the script to run, in base64.
SCRIPT = """
[handlers.sh]
command = ["sh", "-c", 'eval "$(base64 --decode --ignore-garbage)"']
"""


def run(client, script, **options):
    return client.enqueue("sh", b64encode(script.encode()).decode(), **options)


def say(answer):
    return f"echo '{json.dumps(answer)}' >&3"


def test_exit_statuses_and_answers_decide_the_job(app, client):
    app.run(toml=SCRIPT)
    cases = [
        ("echo '{\"success\": false}'", "completed", 1, None, None),
        ("exit 75", "failed", 3, "The job failed.", "status 75"),
        ("echo secret >&2; exit 2", "failed", 1, "The job failed.", "status 2: secret"),
        ("kill -9 $$", "failed", 3, "The job's process ended unexpectedly.", "SIGKILL"),
        (say({"success": True, "message": "Done"}), "completed", 1, "Done", None),
        (say({"success": False, "message": "No", "retry": False}), "failed", 1, "No", "No"),
        (say({"success": True}) + "; exit 1", "failed", 1, "The job failed.", "status 1 after"),
        ("echo >&3; echo oops >&3", "failed", 1, "The job failed.", "Line 2"),
        (say({"percent": "half"}), "failed", 1, "The job failed.", "percent must be"),
        (say({"wait": "soon"}), "failed", 1, "The job failed.", "malformed"),
        ("head -c 40000000 /dev/zero >&3", "failed", 1, "The job failed.", "longer than"),
        ("printf 'a\\0\\377' >&2; exit 1", "failed", 1, "The job failed.", "a\\x00"),
    ]
    ids = [run(client, script) for script, *_ in cases]
    for job_id, (script, *expected, error) in zip(ids, cases, strict=True):
        job = client.wait(job_id, 30)
        assert [job.state, job.attempts, job.message] == expected, script
        assert error in job.last_error if error else job.last_error is None, script


def test_a_command_gets_its_payload_and_environment(app, client):
    script = 'printf \'{"success": true, "data": [%s, "%s"]}\' "$(cat)" '
    script += '"$QUEUED_JOB_ID $QUEUED_JOB_NAME $QUEUED_ATTEMPT $COLOUR" >&3'
    app.write("job.sh", script)
    app.run(toml='[handlers.show]\ncommand = ["sh", "job.sh"]\nenv = { COLOUR = "$(red)" }')
    payload = {"text": "é" * 1_000_000}
    job = client.wait(client.enqueue("show", payload), 30)
    assert job.result == [payload, f"{job.id} show 1 $(red)"]


def test_a_command_waits_reports_progress_and_honours_a_cancellation(app, client):
    daemon = app.run(toml=SCRIPT)
    waiting = run(client, say({"wait": "5m"}))
    assert daemon.wait_for("job.waiting", job_id=waiting)["delay_s"] == 300
    loop = 'until [ -e "$QUEUED_CANCEL_FILE" ]; do sleep 0.01; done'
    progress = say({"phase": "importing", "percent": 40})
    job_id = run(client, f"{progress}; {loop}; {say({'cancelled': True})}")
    app.until(lambda: client.get(job_id).percent == 40)
    client.cancel(job_id)
    job = client.wait(job_id, 30)
    assert (job.state, job.phase) == ("cancelled", "importing")


def test_nothing_of_a_command_outlives_it_or_its_timeout(app, client):
    app.run(toml=SCRIPT + 'timeout = "1s"\nmax_attempts = 1')
    leave = "sleep 99 & echo $! >> pids; setsid sleep 99 & echo $! >> pids"
    ids = [run(client, leave), run(client, f"trap '' TERM; {leave}; wait")]
    assert [client.wait(job_id, 30).history[0].outcome for job_id in ids] == [
        "completed",
        "timeout",
    ]
    pids = (app.folder / "pids").read_text().split()
    assert len(pids) == 4
    assert not any(psutil.pid_exists(int(pid)) for pid in pids)


def test_a_flood_of_output_is_capped_and_counted(app, client):
    daemon = app.run(toml=SCRIPT)
    job_id = run(client, "yes | head -n 5000000; head -c 1000000 /dev/zero | tr '\\0' x >&2")
    assert client.wait(job_id, 30).state == "completed"
    daemon.wait_for("log.suppressed", job_id=job_id)
    assert 0 < len(daemon.events("job.output", job_id=job_id, line="y")) < 5000
    assert max(len(line) for line in daemon.lines) < 48_000


@pytest.mark.parametrize("broken", [None, "#!/no/such/shell\n"], ids=["missing", "no_interpreter"])
def test_a_program_that_cannot_be_started_costs_its_jobs_nothing(app, client, broken):
    script = app.write("job.sh", "#!/bin/sh\necho $QUEUED_JOB_ID >> ran\n")
    script.chmod(0o755)
    daemon = app.run(toml='[handlers.script]\ncommand = ["./job.sh"]')
    first = client.wait(client.enqueue("script"), 30).id
    good = script.rename(app.folder / "good.sh")
    if broken:
        app.write("job.sh", broken).chmod(0o755)
    ids = [client.enqueue("script", max_attempts=1), *client.enqueue_many("script", [{}] * 50)]
    assert "job.sh" in daemon.wait_for("handler.broken", 2, handler="script")["error"]
    good.rename(script)
    jobs = [client.wait(job_id, 60) for job_id in ids]
    assert {(job.state, job.attempts, len(job.history)) for job in jobs} == {("completed", 1, 1)}
    assert sorted(map(int, (app.folder / "ran").read_text().split())) == [first, *ids]


@pytest.mark.parametrize(("delay", "minutes"), [({"delay": 7}, 7), ({}, 5)])
def test_a_success_that_asks_for_a_retry_is_a_wait(app, client, delay, minutes):
    app.run("work", toml=SCRIPT)
    answer = {"success": True, "retry": True, "message": "Not yet", **delay}
    ids = [run(client, say(answer)), client.enqueue("work", {"code": f"result = {answer}"})]
    app.until(lambda: all(client.get(job_id).message for job_id in ids))
    for job in map(client.get, ids):
        assert (job.state, job.attempts, job.message) == ("pending", 0, "Not yet")
        assert round((job.run_at - job.started_at).total_seconds() / 60) == minutes
