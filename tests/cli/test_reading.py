import json
import signal
from datetime import timedelta

from queued.store.reports import job_stats


def ids(jobs):
    return [job["id"] for job in jobs]


def test_each_filter_chooses_its_jobs_newest_first(shell):
    done = shell.client.enqueue("ok", owner="ana")
    refused, slow = shell.client.enqueue_many("boom", ["Refused", "too slow"])
    shell.ok("run --once")
    pending = shell.client.enqueue("ok")
    shell.sql(
        "update queued.outcome set finished_at = now() - interval '2h' where id = %s", refused
    )
    assert ids(shell.json("jobs")) == [pending, slow, refused, done]
    assert ids(shell.json("jobs --limit 2")) == [pending, slow]
    assert ids(shell.json("jobs --state FAILED")) == [slow, refused]
    assert ids(shell.json("jobs --name ok")) == [pending, done]
    assert ids(shell.json("jobs --name ok --state pending")) == [pending]
    assert ids(shell.json("jobs --owner ana")) == [done]
    assert ids(shell.json("jobs --since 1h")) == [pending, slow, done]
    assert ids(shell.json("jobs --since 2001-01-01 --error refused")) == [refused]
    assert shell.json("jobs --error %") == []


def test_a_search_finds_jobs_far_behind_the_newest_and_pages_through_them(shell):
    old = shell.client.enqueue_many("rare", [{}] * 3)
    shell.sql("alter sequence queued.job_id restart with 1000000")
    new = shell.client.enqueue("rare")
    shell.client.enqueue("ok")
    shell.client.cancel(old[1])
    first = shell.client.jobs(name="rare", since="1h", limit=3)
    second = shell.client.jobs(name="rare", since="1h", limit=3, before=first[-1].id)
    assert [job.id for job in first + second] == [new, *reversed(old)]


def test_failures_are_grouped_by_error_and_shown_with_their_traceback(shell):
    *_, newest, _ = shell.client.enqueue_many("boom", ["a", "a", "a", "b"])
    shell.ok("run --once")
    shell.client.retry(newest)
    groups = shell.json("jobs --by-error")
    assert [(g["error"], g["count"], g["unretried"]) for g in groups] == [
        ("ValueError: a", 3, 2),
        ("ValueError: b", 1, 1),
    ]
    assert groups[0]["example_id"] == newest
    assert "ValueError: a" in shell.ok("jobs --by-error")
    assert "raise ValueError(payload)" in shell.ok(f"show {newest}")


def test_show_says_what_a_pending_job_waits_for(shell):
    def waits(job_id):
        return {w["reason"]: w["job_ids"] for w in shell.json(f"show {job_id}")["waits_for"]}

    parent = shell.client.enqueue("ok", delay="1h", serial_key="k")
    child = shell.client.enqueue("ok", after=[parent], serial_key="k")
    assert waits(parent) == {"time": [], "unserved": []}
    with shell.started("run"):
        assert waits(child) == {"parents": [parent], "serial_key": [parent]}
        shell.ok("pause default")
        assert "`queued resume default`" in shell.ok(f"show {shell.client.enqueue('ok')}")
    assert "no job 999" in shell.fails("show 999", 1)


def test_status_counts_the_backlog_and_remembers_purged_jobs(shell):
    shell.client.enqueue_many("ok", [1, 2])
    shell.client.enqueue("boom")
    shell.ok("run --once")
    shell.ok("purge --state completed --yes")
    later = shell.client.enqueue("ok", delay="1h")
    shell.client.enqueue("ok", after=[later])
    shell.client.enqueue("nobody")
    with shell.started("run") as daemon:
        running = shell.start_job("linger")
        status = shell.json("status")
        text = shell.ok("status")
        assert ids(shell.json("jobs --state running")) == [running]
        shell.client.cancel(running, force=True)
    handlers = {each["name"]: each for each in status["handlers"]}
    backlog = handlers["ok"]["backlog"]
    assert (backlog["due"], backlog["scheduled"], backlog["blocked"]) == (0, 1, 1)
    assert handlers["ok"]["last_hour"]["completed"] == 2
    assert handlers["boom"]["unretried_failures"] == 1
    assert handlers["linger"]["backlog"]["oldest_running_s"] > 0
    assert handlers["nobody"]["backlog"]["oldest_due_s"] > 0
    assert status["unserved"] == ["nobody"] and "Nobody serves nobody" in text
    assert [(d["pid"], d["alive"], d["running"]) for d in status["daemons"]] == [
        (daemon.pid, True, 1)
    ]


def test_totals_cover_a_stretch_of_time_or_all_of_it(shell):
    shell.sql(
        "insert into queued.job_stats values"
        " (now() - interval '2 days', 'a', 'completed', 0, 0, 19, 19, 0),"
        " (now() - interval '2 days', 'a', 'failed', 2, 0, 1, 501, 0),"
        " ('-infinity', 'a', 'completed', 0, 0, 100, 100, 0)"
    )
    perform = shell.client.session.perform
    busy = perform(job_stats.totals(timedelta(days=5)))["a"]
    assert (busy.completed, busy.failed) == (19, 1)
    assert (busy.mean_duration_ms, busy.under_ms(0.95), busy.under_ms(1)) == (26, 10, 1000)
    assert perform(job_stats.totals())["a"].completed == 119


def test_watch_shows_changes_until_it_is_interrupted(shell):
    with shell.popen("status --watch --json") as watch:
        assert json.loads(watch.stdout.readline())["unserved"] == []
        shell.client.enqueue("new")
        assert any(json.loads(line)["unserved"] == ["new"] for line in watch.stdout)
        watch.send_signal(signal.SIGINT)
        assert watch.wait() == 0


def test_escape_codes_and_markup_reach_a_terminal_as_text(shell):
    text = "[red]x\x1b]0;title\x07\x9b\u202e"
    shell.client.enqueue(text, text, owner=text)
    failed = shell.client.enqueue("boom", text)
    shell.ok("run --once")
    for command in ("jobs", "jobs --by-error", "status", "show 1", f"show {failed}", "jobs --json"):
        shown = shell.on_terminal(command)
        assert "[red]x\\" in shown, command
        assert not any(code in shown for code in ("\x1b]", "\x07", "\x9b", "\u202e")), command
