"""Handlers that share a limit, in several queues and on several daemons."""

import pytest

from queued import ConfigError
from queued.config.load import load
from queued.store.reports.waiting import waits_for

MEMBERS = ('work\nlimit = "api"', 'other_work\nlimit = "api"\nqueue = "side"')


def start_apart(app, limit):
    """Each daemon has only one of the members. Polling alone would not finish in time."""
    for n, member in enumerate(MEMBERS):
        app.configure(
            member,
            file=f"{n}.toml",
            daemon=f'state_dir = "state{n}"\npoll_interval = "60s"',
            toml=f"[queues.side]\n[limits.api]\n{limit}",
        )
        app.start("--config", f"{n}.toml")


def run_backlogs(app, client, limit, payload):
    """One member has a long backlog, which is older and has a higher priority."""
    client.enqueue_many("work", [payload] * 2000, priority=1)
    start_apart(app, limit)
    app.wait_for_trace("start")
    ids = client.enqueue_many("other_work", [payload] * 12)
    assert {client.wait(each, 30).state for each in ids} == {"completed"}
    assert len(app.trace("start", name="work")) < 1000


@pytest.mark.parametrize("key", ["max_running", "max_running_per_tenant"])
def test_members_never_overlap_beyond_it_and_none_starves(app, client, key):
    run_backlogs(app, client, f"{key} = 1", {"seconds": 0.01})
    events = [each["event"] for each in app.trace()]
    assert set(events[::2]) == {"start"} and set(events[1::2]) == {"end"}


@pytest.mark.parametrize("key", ["rate_limit", "rate_limit_per_tenant"])
def test_no_window_holds_more_starts_than_the_rate_and_none_starves(app, client, key):
    run_backlogs(app, client, f'{key} = "4/200ms"', {})
    starts = sorted(each["at"] for each in app.trace("start"))
    assert min(b - a for a, b in zip(starts, starts[4:], strict=False)) >= 0.2


def test_a_member_that_stops_asking_does_not_keep_its_turn(app, client, sql):
    start_apart(app, "max_running = 1")
    client.enqueue("work", {"gate": "gate"})
    app.wait_for_trace("start")
    turned_down = client.enqueue("other_work")
    app.until(lambda: sql("select line from queued.limit_turn"))
    client.cancel(turned_down)
    behind = client.enqueue("work")
    app.open_gate()
    assert client.wait(behind, 30).state == "completed"


def test_own_numbers_apply_too_and_reports_name_each_limit(app, client):
    limit = '[queues.side]\n[limits.api]\nmax_running = 3\nrate_limit = "50/1h"'
    app.run(MEMBERS[0] + "\nmax_running = 1", MEMBERS[1], toml=limit)
    for name in ("work", "other_work"):
        last = client.enqueue_many(name, [{"gate": "gate"}] * 3)[-1]
    app.wait_for_trace("start", 3)
    assert len(app.trace("start", name="work")) <= 1
    use = "3 of 3 running, 3 of 50 starts in 1h"
    [wait] = client.session.perform(waits_for(last))
    assert wait.description == f'the limit "api": {use}'
    assert f"{use} (reached)" in app.cli("status").stdout
    assert f'the limit "api": {use}' in app.cli("doctor").stdout


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("[limits.apis]\nmax_running = 1", 'no limit is named "api": did you mean "apis"'),
        ("[limits.api]", "limits nothing"),
        ("[limits.api]\nrate_limit = 5", "limits.api.rate_limit"),
    ],
)
def test_a_mistake_in_a_limit_is_named(app, toml, words):
    with pytest.raises(ConfigError, match=words):
        load(app.configure(MEMBERS[0], toml=toml))
