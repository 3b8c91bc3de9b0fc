"""`queued reschedule`."""

import shutil
from pathlib import Path

from tests.support.waiting import eventually


def test_a_sleeping_workflow_goes_on(shell):
    shutil.copy(Path(__file__).parents[1] / "support/naps.py", shell.folder)
    (shell.folder / "queued.toml").write_text('[daemon]\nstate_dir = "state"\ntasks = ["naps"]')
    job_id = shell.client.enqueue("nap")
    command = f"reschedule {job_id}"
    assert "Give --now" in shell.fails(command, 2)
    assert "only one" in shell.fails(f"{command} --now --delay 1h", 2)
    with shell.started("run"):
        asleep = "select id from queued.job_state where waits_for = 'nap'"
        eventually(lambda: shell.sql(asleep), "the sleep")
        assert shell.json(f"{command} --run-at 2100-01-01T00:00Z")["run_at"][:4] == "2100"
        assert "and has the priority 3." in shell.ok(f"{command} --now --priority 3")
        assert shell.client.wait(job_id, 20).result == "awake"
    assert "is completed" in shell.fails(f"{command} --delay 1h", 1)
