"""`PrivateQueue.adrain`."""

import asyncio
import os

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.asyncio import create_async_engine

from queued import ConfigError
from queued.testing import PrivateQueue
from tests.support import pooled


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = tmp_path_factory.mktemp("project") / "queued.toml"
    names = ("query", "decorated", "blocking", "endless", "failing")
    config.write_text("".join(f'handlers.{n}.call = "{pooled.__name__}:{n}"\n' for n in names))
    with PrivateQueue(config) as queue:
        yield queue


@pytest.fixture
def queue(server):
    server.reset()
    return server


def test_jobs_share_the_tests_pooled_engine(queue):
    async def test():
        found = conninfo_to_dict(queue.dsn)
        login = {"host": found["host"], "port": found.get("port"), "user": found["user"]}
        pooled.engine = create_async_engine(
            f"postgresql+asyncpg:///{found['dbname']}", connect_args=login
        )
        backend = await pooled.query()
        for name in ("query", "decorated", "blocking"):
            queue.client.enqueue(name)
        jobs = await queue.adrain(advance="1h")
        assert [job.result for job in jobs] == [backend, backend, jobs[3].id, backend]
        assert await pooled.query() == backend
        await pooled.engine.dispose()

    asyncio.run(test())


def test_cancelling_it_stops_its_job_and_starts_no_other(queue):
    async def test():
        pooled.started, folder = asyncio.Event(), os.getcwd()
        queue.client.enqueue_many("endless", [1, 2])
        drain = asyncio.create_task(queue.adrain())
        await pooled.started.wait()
        drain.cancel()
        with pytest.raises(asyncio.CancelledError):
            await drain
        assert (pooled.tidied, os.getcwd()) == ([1], folder)
        assert [job.state for job in queue.jobs()] == ["pending", "pending"]

    asyncio.run(test())


def test_pytest_fail_in_a_job_ends_the_test(queue):
    queue.client.enqueue("failing")
    with pytest.raises(pytest.fail.Exception, match="from the job"):
        asyncio.run(queue.adrain())


def test_an_inline_drain_names_a_clash_with_a_standard_module(tmp_path):
    (tmp_path / "token.py").write_text("def send(payload): ...")
    (tmp_path / "queued.toml").write_text('handlers.send.call = "token:send"')
    with PrivateQueue(tmp_path / "queued.toml") as queue:
        queue.client.enqueue("send")
        with pytest.raises(ConfigError, match=r"/token\.py cannot be imported"):
            queue.drain(inline=True)
