"""`reschedule` in a private queue."""

from pathlib import Path

from queued.testing import PrivateQueue
from tests.support import naps


def test_a_drain_follows_a_sleep_that_was_moved(tmp_path):
    (tmp_path / "queued.toml").write_text(
        f'[daemon]\ntasks = ["{naps.__name__}"]\npython_path = ["{Path(__file__).parents[2]}"]\n'
    )
    with PrivateQueue(tmp_path / "queued.toml") as queue:
        handle = naps.nap.using(client=queue.client).enqueue()
        queue.drain(inline=True)
        handle.reschedule(delay="10m")
        assert queue.drain(inline=True, advance="9m")[0].state == "pending"
        assert queue.drain(inline=True, advance="1m")[0].result == "awake"
