"""A thread or a directory that one job has used tells the next job nothing."""

import shutil

import pytest

from tests import support

HANDLERS = "".join(
    f'[handlers.{name}]\ncall = "leftovers:{name}"\n' for name in ("by_pool", "wander", "look")
)


@pytest.fixture(autouse=True)
def _application(app):
    shutil.copy(f"{support.__path__[0]}/leftovers.py", app.folder)


@pytest.mark.python311
def test_a_module_level_pool_works_for_the_running_job(app, client):
    daemon = app.run(toml=HANDLERS + "[queues.default]\nconcurrency = 1")
    for tenant in ("a", "b"):
        job_id = client.enqueue("by_pool", 2, unique_key="k", tenant=tenant)
        for left in (2, 1, 0):
            job = client.wait(job_id, 30)
            assert (job.payload, job.tenant) == (left, tenant)
            daemon.wait_for("job.output", job_id=job_id, line=f"left {left}")
            job_id = job.result


def test_each_async_job_has_its_own_directory(app, client):
    daemon = app.run(toml=HANDLERS)
    assert client.wait(client.enqueue("wander", False), 30).result is True
    seen = client.wait(client.enqueue("look"), 30).result
    assert seen == {"directory": str(app.folder), "alarm": 0}

    neighbour = client.enqueue("wander", True)
    daemon.wait_for("job.output", line="waiting")
    assert client.wait(client.enqueue("look"), 30).result["directory"] == str(app.folder)
    assert client.wait(neighbour, 30).result is True
