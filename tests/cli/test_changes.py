from datetime import timedelta

import pytest

from queued.model.job import State
from queued.store.queue import bulk
from queued.store.queue.selection import Selection


def states(shell):
    return dict(shell.sql("select state::text, count(*) from queued.jobs group by 1"))


def test_a_filter_shows_the_count_and_changes_nothing_without_a_yes(shell):
    shell.client.enqueue_many("ok", [{}] * 1200)
    shell.client.enqueue("other")
    for answer in (b"", b"n\n"):
        refused = shell.run("cancel --name ok", input=answer)
        assert refused.returncode == 1 and "Cancel 1,200 jobs?" in refused.stderr
    assert states(shell) == {"pending": 1201}
    assert shell.json("cancel --name ok --by ana", input=b"y\n")["cancelled"] == 1200
    assert states(shell) == {"pending": 1, "cancelled": 1200}
    assert shell.client.get(1).cancel_requested_by == "ana"
    assert "Purging" in shell.on_terminal("purge --name ok --yes")
    assert states(shell) == {"pending": 1}


def test_a_job_that_arrives_during_the_question_is_left_alone(shell):
    shell.client.enqueue("ok")
    with shell.popen("cancel --name ok") as asking:
        assert asking.stderr.read(13) == "Cancel 1 job?"
        late = shell.client.enqueue("ok")
        asking.communicate("y\n")
    assert [job.id for job in shell.client.jobs(state="pending")] == [late]


@pytest.mark.parametrize(
    "command",
    ["purge --yes", "cancel 1 --name ok", "purge --state pending", "retry --state running"],
)
def test_a_change_that_is_unclear_or_impossible_is_wrong_usage(shell, command):
    shell.client.enqueue("ok")
    shell.fails(command, 2)
    assert states(shell) == {"pending": 1}


def test_one_wrong_id_stops_the_whole_change(shell):
    final, live = shell.client.enqueue_many("ok", [{}, {}])
    shell.client.cancel(final)
    assert "no job 999" in shell.fails(f"cancel {live} 999", 1)
    assert f"Job {live} has not finished" in shell.fails(f"purge {final} {live}", 1)
    assert states(shell) == {"pending": 1, "cancelled": 1}


def test_cancel_asks_a_running_job_and_force_kills_it(shell):
    with shell.started("run"):
        job_id = shell.start_job("linger")
        started_meanwhile = bulk.cancel([job_id], Selection(state=State.PENDING), None, force=True)
        assert shell.client.session.perform(started_meanwhile) == []
        assert "asked to stop" in shell.ok(f"cancel {job_id}")
        assert shell.client.get(job_id).state == "cancel_requested"
        neighbour = shell.start_job("linger")
        assert f"queue: {neighbour}." in shell.run(f"cancel {job_id} --force").stderr
        assert shell.client.wait(job_id, 30).state == "cancelled"
        done = shell.client.wait(shell.client.enqueue("ok"), 30)
    assert "already completed" in shell.fails(f"cancel {done.id}", 1)


def test_each_failure_is_retried_once_and_spread_out(shell):
    failed = shell.client.enqueue_many("boom", range(4))
    shell.client.cancel(shell.client.enqueue("boom"))
    shell.ok("run --once")
    assert shell.json("retry --name boom --priority 5 --spread 1h --yes")["retried"] == 4
    assert shell.json("retry --state failed --yes")["retried"] == 0
    retries = shell.client.jobs(state="pending")[::-1]
    assert [(job.retry_of, job.priority) for job in retries] == [(each, 5) for each in failed]
    delays = [job.run_at - job.created_at for job in retries]
    assert delays == [timedelta(minutes=minutes) for minutes in (0, 15, 30, 45)]
    assert int(shell.ok(f"retry {failed[0]}")) == retries[0].id


def test_a_parent_is_retried_before_its_dependant(shell):
    parent = shell.client.enqueue("boom")
    child = shell.client.enqueue("ok", after=[parent])
    shell.ok("run --once")
    assert "Retry that one first" in shell.fails(f"retry {child}", 1)
    new_parent, new_child = map(int, shell.ok(f"retry {child} {parent}").split())
    assert f"job {new_parent} to complete" in shell.ok(f"show {new_child}")


def test_purge_keeps_a_job_that_a_live_one_comes_after(shell):
    parent = shell.client.enqueue("ok")
    shell.ok("run --once")
    shell.client.enqueue("other", after=[parent])
    assert "live jobs come after" in shell.fails(f"purge {parent}", 1)
    assert shell.client.get(parent).state == "completed"


def test_a_paused_handler_waits_until_it_is_resumed(shell):
    shell.ok("pause ok")  # only the config knows it yet
    job_id = shell.client.enqueue("ok")
    shell.ok("run --once")
    assert shell.client.get(job_id).state == "pending"
    assert [each["paused"] for each in shell.json("status")["handlers"]] == [True]
    with shell.started("run"):
        shell.ok("resume ok")
        assert shell.client.wait(job_id, 30).state == "completed"


def test_a_misspelled_pause_is_refused_with_the_nearest_name(shell):
    shell.client.enqueue("elsewhere")
    assert 'did you mean "default"' in shell.fails("pause defualt", 2)
    assert 'did you mean "elsewhere"' in shell.fails("resume elswhere", 2)
    shell.ok("pause elsewhere")
    assert [each["name"] for each in shell.json("status")["pauses"]] == ["elsewhere"]


def test_pausing_a_schedule_or_a_limit_by_its_bare_name_names_the_option(shell):
    shell.add_config("[limits.api]\nmax_running = 1\n")
    shell.add_config('[schedules.tick]\nhandler = "ok"\nevery = "1h"\n')
    assert "use --schedule" in shell.fails("pause tick", 2)
    assert "use --limit" in shell.fails("pause api", 2)
    shell.ok("pause --schedule tick")
    assert "use --schedule" in shell.fails("resume tick", 2)
