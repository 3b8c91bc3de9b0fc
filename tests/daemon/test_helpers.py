"""The helpers for PHP and Node, on a real daemon. Their handlers are in tests/support/languages."""

import json
from pathlib import Path

import pytest

WORKERS = Path(__file__).parents[1] / "support/languages"
COMMANDS = {
    "php": ["php", str(WORKERS / "worker.php")],
    "node": ["node", str(WORKERS / "worker.mjs")],
}
VALUE = {"empty": {}, "list": [], "keys": {"0": "é\u2028"}, "none": None}
FAILURES = {
    "throw": "secret",
    "exit": "exit",
    "fatal": "memory",
    "unstorable": "The result cannot be stored as JSON",
    "unstorable step": 'the step "bad" cannot be stored as JSON',
    "twice": "used twice",
}


@pytest.mark.parametrize("language", COMMANDS)
def test_a_helper(app, client, sql, language):
    command = f"command = {json.dumps(COMMANDS[language])}\n"
    app.run(
        toml=f"[queues.default]\nconcurrency = 1\n[handlers.once]\n{command}"
        + "".join(f"[handlers.{n}]\n{command}persistent = true\n" for n in ("stays", "unknown"))
    )

    def run(do, value=None, name="stays"):
        return client.wait(client.enqueue(name, {"do": do, "value": value}), 30)

    pid = run("pid").result
    assert run("echo", VALUE).result == VALUE
    assert run("echo", [2**70, 7, f"a {2**70}"]).result == [str(2**70), 7, f"a {2**70}"]
    assert client.wait(client.enqueue("stays", {}), 30).state == "completed"
    retried = run("fail")
    assert (retried.attempts, retried.message, retried.result) == (2, "Done", 2)
    assert run("echo", {"success": False, "rows": 3}).state == "failed"
    assert 'no handler "unknown". It has: stays, once' in run("pid", name="unknown").last_error
    assert run("throw").state == "failed"
    printed = run("print")
    rows = sql("select text from queued.job_output where job_id = %s", printed.id)
    assert any(text.endswith("last\n") for [text] in rows)
    assert run("pid").result == pid

    if language == "node":
        assert (run("leave").state, run("release").result) == ("completed", "unharmed")
        assert run("pid").result != pid

    for name in ("stays", "once"):
        for do, error in FAILURES.items():
            job = run(do, name=name)
            assert (job.state, len(job.history), job.message) == ("failed", 1, "The job failed.")
            assert error in job.last_error, (name, do)
        assert "worker." in app.cli("show", run("throw", name=name).id).stdout
        check_workflow(app, client, name)
        check_cancellation(app, client, name)


def calls(app):
    made = (app.folder / "calls").read_text().split()
    (app.folder / "calls").unlink()
    return made


def check_workflow(app, client, name):
    job_id = client.enqueue(name, {"do": "flow", "value": VALUE})
    app.until(lambda: len(client.get(job_id).history) > 1)
    client.signal(job_id, "go", {"by": "ana"})
    job = client.wait(job_id, 30)
    assert job.result == [VALUE, "declined", {"by": "ana"}], job.last_error
    assert calls(app) == ["keep", "declined", "after"]


def check_cancellation(app, client, name):
    job_id = client.enqueue(name, {"do": "cancel"})
    app.until(lambda: (job := client.get(job_id)).percent == 40 and job.phase == "waiting")
    client.cancel(job_id)
    assert client.wait(job_id, 30).state == "cancelled"
    assert calls(app) == ["clean"]
