"""Three tasks on two daemons share the quota of one API, as that API's own records show."""

import shutil
from pathlib import Path

import pytest

import queued
from queued.store.queue import pauses
from tests.acceptance.mock_api import MockApi

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

TASKS = ("read", "write", "search")
CALLS = 3000
QUOTA, WINDOW_S = 500, 5
# The limit counts starts, and a call arrives a little after its job's start.
CONFIG = f"""
[limits.api]
rate_limit = "{QUOTA}/{WINDOW_S * 1000 + 200}ms"
[queues.default]
concurrency = 2
[queues.side]
concurrency = 1
"""
RETRY_AFTER_S = 8  # It is longer than the window, so the limit alone would not explain the silence.
IN_FLIGHT_S = 1  # for storing the pause, and for the jobs that had been claimed by then


@pytest.fixture
def api(app):
    shutil.copy(Path(__file__).with_name("quota_tasks.py"), app.folder)
    for host in ("one", "two"):
        daemon = f'state_dir = "{host}"\ntasks = ["quota_tasks"]'
        app.start("--config", app.configure(toml=CONFIG, daemon=daemon, file=f"{host}.toml"))
    with MockApi(QUOTA, WINDOW_S) as api:
        yield api


def enqueue(client, api, numbers):
    calls = [(TASKS[n % len(TASKS)], n) for n in numbers]
    client.enqueue_all(
        [queued.NewJob(f"quota_tasks.{task}", {"api": api.url, "number": n}) for task, n in calls]
    )
    return sorted(f"/{task}/{n}" for task, n in calls)


def test_they_use_the_quota_and_are_never_refused(app, client, sql, api):
    paths = enqueue(client, api, range(CALLS))
    for count in range(QUOTA, CALLS + 1, QUOTA):
        app.until(lambda count=count: len(api.times) >= count, f"{count} calls")
    assert api.over_quota == []
    assert sorted(api.paths) == paths
    # The first window's calls need no wait, so they are left out.
    took_s = api.times[-1] - api.times[QUOTA - 1]
    share = (CALLS - QUOTA) / (took_s * QUOTA / WINDOW_S)
    print(f"They used {share:.1%} of the quota.")
    assert share >= 0.9
    assert all(daemon.events("job.completed") for daemon in app.daemons)


def test_they_all_hold_off_after_one_is_told_to_retry_later(app, client, api):
    paths = enqueue(client, api, range(30))
    app.until(lambda: len(api.times) == 30)
    api.refuse_one_call(RETRY_AFTER_S)
    paths += enqueue(client, api, range(30, 2 * QUOTA))
    [paused] = app.until(lambda: client.session.perform(pauses.pauses()))
    assert (paused.kind, paused.name) == ("limit", "api")
    app.until(lambda: len(api.times) >= QUOTA)
    app.until(lambda: len(api.times) >= len(paths))
    after_s = [at - api.asked_to_wait_at for at in api.times if at > api.asked_to_wait_at]
    early = [each for each in after_s if each < RETRY_AFTER_S]
    print(f"{len(early)} calls followed the refusal, within {max(early, default=0):.3f} s.")
    assert max(early, default=0) < IN_FLIGHT_S
    later = api.paths[-(len(after_s) - len(early)) :]
    assert len(later) > QUOTA and {path.split("/")[1] for path in later} == set(TASKS)
    assert (api.over_quota, sorted(api.paths)) == ([], sorted(paths))
