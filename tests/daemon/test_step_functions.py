"""A client's methods as steps, and the timeout of a step that a suspension waits for."""

import shutil

import pytest

from tests.support import stepping_clients

NAMES = ("with_client", "with_async_client", "later", "stuck")
TOML = "".join(f'[handlers.{name}]\ncall = "stepping_clients:{name}"\n' for name in NAMES)


@pytest.mark.python311
def test_each_method_of_a_client_can_be_a_step(app, client):
    shutil.copy(stepping_clients.__file__, app.folder)
    app.run(toml=TOML)
    for name in ("with_client", "with_async_client"):
        done, failed = (client.wait(client.enqueue("later", how), 30).id for how in ("", "fail"))
        job = client.wait(client.enqueue(name, {"done": done, "failed": failed}), 30)
        assert job.state == "completed", job.history[-1].diagnostics


def test_a_timeout_cancels_a_step_that_a_suspension_waits_for(app, client):
    shutil.copy(stepping_clients.__file__, app.folder)
    app.run(toml=TOML + 'timeout = "1s"\nmax_attempts = 1')
    job = client.wait(client.enqueue("stuck"), 30)
    assert (job.history[-1].outcome, (app.folder / "cancelled").exists()) == ("timeout", True)
