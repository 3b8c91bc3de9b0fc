"""`signal`, `show`, `cancel` and the reports, on suspended jobs."""

import shutil
from pathlib import Path

from tests.support.waiting import eventually


def test_a_workflow_is_shown_signalled_and_cancelled(shell):
    shutil.copy(Path(__file__).parents[1] / "support/reviews.py", shell.folder)
    (shell.folder / "queued.toml").write_text('[daemon]\nstate_dir = "state"\ntasks = ["reviews"]')
    client = shell.client
    review, whole = client.enqueue("review"), client.enqueue("whole", {"parts": 2})
    assert "data is not JSON" in shell.fails(f"signal {review} draft yes", 2)
    assert "Sent" in shell.ok(f"""signal {review} draft '{{"v": 2}}'""")
    assert shell.json(f"signal {review} draft") == {"first": False}
    with shell.started("run"):
        waiting = "select count(*) from queued.pending where due_at = 'infinity'"
        eventually(
            lambda: client.get(review).percent == 80 and shell.sql(waiting) == [(4,)], "the waits"
        )
        assert "Every pending job has a daemon" in shell.run("doctor").stdout
    backlogs = {each["name"]: each["backlog"] for each in shell.json("status")["handlers"]}
    assert [backlogs["part"][key] for key in ("scheduled", "due", "oldest_due_s")] == [2, 0, None]

    failed, read = client.jobs(name="page")
    shown = shell.ok(f"show {review}")
    for line in (
        'Waits for   the signal "approval"\n',
        "Progress    Reviewing 80%",
        "count: 3",
        "supplier: handled error: ConnectionError: No <b>answer</b>",
        "pages: 2 children, 1 failed, 1 completed; handled error: 1 child did not complete (jobs",
        "objection: signal timed out at",
        'draft: signal received: {"v":',
        "approval: signal not received\n",
    ):
        assert line in shown
    assert "Run at" not in shown
    assert f"Child of    {review}" in shell.ok(f"show {read.id}")

    assert 'waits for the signal "approval"' in shell.run(f"signal {review} aproval").stderr
    # No daemon runs, so the step does not have it yet.
    assert shell.run(f"""signal {review} approval '"yes"'""").stderr == ""
    steps = shell.json(f"show {review}")["steps"]
    assert [(step["kind"], step["result"], step["error"]) for step in steps] == [
        ("step", 3, None),
        ("step", None, "ConnectionError: No <b>answer</b>"),
        ("children", None, "1 child did not complete"),
        ("signal", None, "timeout"),
        ("signal", {"v": 2}, None),
        ("signal", "yes", None),
    ]
    assert steps[2]["children"] == [read.id, failed.id]

    assert "also cancelled 2 children" in shell.ok(f"cancel {whole}")
    assert "takes no more signals" in shell.fails(f"signal {whole} approval", 1)


def test_a_token_is_given_its_signals(shell):
    shell.ok("token create shop --signals 'paid, sent' --signals paid")
    assert [token["signals"] for token in shell.json("token list")] == [["paid", "sent"]]
    assert "--signals" in shell.fails("token create root --operator --signals paid", 2)
