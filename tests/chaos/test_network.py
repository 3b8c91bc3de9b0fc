"""Replies that are lost, late or stuck, and a network that goes quiet."""

import signal
import socket
import time

import pytest

import queued
from tests.support.processes import is_dead
from tests.support.stages import claim_all, finish

BIG = "x" * 4_000_000  # more than the sockets between a server and its client can hold


def test_an_enqueue_whose_reply_is_lost_says_so_and_is_not_sent_again(proxy, client):
    with queued.Client(proxy.dsn) as far_client:
        proxy.lose_reply(".submit(")
        with pytest.raises(queued.CommitUnknown, match="may have been committed"):
            far_client.enqueue("work", 1)
        far_client.enqueue("work", 2)
    assert [job.payload for job in client.jobs()] == [2, 1]


def test_a_claim_whose_reply_is_lost_costs_even_an_at_most_once_job_nothing(far_app, proxy, client):
    far_app.run("work")
    trap = proxy.lose_reply(".claim(", "wanted")
    job = client.wait(client.enqueue("work", {"tag": "wanted"}, max_attempts=1), 30)
    assert trap.sprung.is_set()
    assert (job.state, job.attempts, len(far_app.trace("start"))) == ("completed", 1, 1)


def test_an_outcome_whose_reply_is_lost_is_stored_and_logged_once(far_app, proxy, client):
    daemon = far_app.run("work")
    for request, code, event in [
        (".complete(", "", "job.completed"),
        (".record_attempts(", "result = queued.success('Done')", "job.completed"),
        (".record_attempts(", "1 / 0", "job.failed"),
        (".record_attempts(", "result = queued.wait(delay='1h')", "job.waiting"),
    ]:
        trap = proxy.lose_reply(request)
        job_id = client.enqueue("work", {"code": code})
        daemon.wait_for(event, job_id=job_id)
        assert trap.sprung.is_set()
        assert len(client.get(job_id).history) == len(far_app.trace("start", id=job_id)) == 1
    assert not daemon.events("job.outcome_refused")


def test_a_stall_is_noticed_and_mended_while_pings_and_sigterm_work(
    far_app, proxy, client, tmp_path
):
    far_app.configure("work", daemon='stale_after = "4s"')
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"\0{tmp_path}"[:100])
        env = {"NOTIFY_SOCKET": f"@{address[1:]}", "WATCHDOG_USEC": "1000000"}
        daemon = far_app.start(env=env)
        proxy.stall()
        assert "did not answer" in daemon.wait_for("database.lost")["error"]
        systemd.settimeout(30)
        while b"Database down" not in systemd.recv(4096):
            pass
        while b"WATCHDOG=1" not in systemd.recv(4096):
            pass
    proxy.resume()
    assert client.wait(client.enqueue("work"), 30).state == "completed"

    losses = len(daemon.events("database.lost"))
    proxy.stall()
    daemon.wait_for("database.lost", losses + 1)
    assert daemon.stop() == 0


def test_a_stall_of_half_stale_after_disturbs_nothing(far_app, proxy, client):
    daemon = far_app.run("work", daemon='stale_after = "6s"')
    job_id = client.enqueue("work", {"gate": "gate"}, max_attempts=1)
    far_app.wait_for_trace("start")
    proxy.stall()
    time.sleep(3)  # the length of the outage is the point
    proxy.resume()
    daemon.wait_for("database.restored")
    far_app.open_gate()
    assert client.wait(job_id, 30).state == "completed"


def test_a_daemon_that_is_cut_off_ends_its_job_before_another_starts_it(
    app, far_app, proxy, client
):
    far_app.run("work", daemon='stale_after = "2s"')
    job_id = client.enqueue("work", {"gate": "gate"})
    first = far_app.wait_for_trace("start")
    app.run("work")
    proxy.stall()
    app.wait_for_trace("start")
    assert is_dead(first["pid"])
    proxy.resume()
    app.open_gate()
    assert client.wait(job_id, 30).state == "completed"


def test_a_shorter_stale_after_holds_even_if_the_daemon_never_hears_that_it_was_stored(
    app, far_app, proxy, client
):
    daemon = far_app.run("work")
    client.enqueue("work", {"gate": "gate"})
    first = far_app.wait_for_trace("start")
    app.run("work")
    trap = proxy.delay_reply('{"work": "default"}')
    far_app.configure("work", daemon='stale_after = "2s"')
    daemon.signal(signal.SIGHUP)
    far_app.until(trap.sprung.is_set)
    daemon.signal(signal.SIGSTOP)
    app.wait_for_trace("start")
    assert is_dead(first["pid"])


def test_a_claim_that_arrives_after_its_daemon_was_given_up_is_not_run(
    app, far_app, proxy, client, sql
):
    daemon = far_app.run("work", daemon='stale_after = "10s"')
    trap = proxy.delay_reply(".claim(", "wanted")
    client.enqueue("work", {"tag": "wanted", "gate": "gate"})
    far_app.until(trap.sprung.is_set)
    [[old_id]] = sql("update queued.daemon set condemned = 'it was silent' returning id")
    app.run("work")
    app.wait_for_trace("start")
    far_app.until(
        lambda: sql("select from queued.daemon where pid = %s and id <> %s", daemon.pid, old_id)
    )
    trap.released.set()
    far_app.configure("work", "other_work")
    daemon.signal(signal.SIGHUP)
    assert client.wait(client.enqueue("other_work"), 30).state == "completed"
    assert not far_app.trace("start", tag="wanted")


def test_a_job_that_waits_for_a_worker_is_dropped_when_its_daemon_is_given_up(app, client, sql):
    slow_import = "from handlers import *\nif os.path.exists('slow'): pass_gate('loaded')"
    app.write("slow.py", slow_import)
    toml = '[handlers.work]\ncall = "slow:work"'
    daemon = app.run(toml=toml, daemon='stale_after = "5s"\nmax_jobs_per_worker = 1')
    app.open_gate("slow")
    client.wait(client.enqueue("work"), 30)
    job_id = client.enqueue("work")
    app.until(lambda: client.get(job_id).state == "running")
    sql("insert into queued.pause (kind, name) values ('handler', 'work')")
    sql("update queued.daemon set condemned = 'it was silent'")
    daemon.wait_for("daemon.lease_lost")
    app.until(lambda: client.get(job_id).state == "pending")
    app.open_gate("loaded")
    app.until(lambda: sql("select from queued.daemon where condemned is null"))
    sql("delete from queued.pause")
    assert client.wait(job_id, 30).state == "completed"
    assert daemon.stop() == 0
    assert len(app.trace("start", id=job_id)) == 1


@pytest.fixture(params=["in the claim", "after the claim"])
def large_job(request, client, sql):
    """The statement with a large reply, and the options of a job that causes it.

    A claim carries the results of a job's parents. A large payload is read after its commit.
    """
    if request.param == "after the claim":
        return "json_send(j.payload)", {"payload": {"filler": BIG}}
    parent = client.enqueue("parent")
    claim_all(sql)
    finish(sql, [parent], "completed")
    sql("update queued.outcome set result = to_json(%s::text)", BIG)
    return ".claim(", {"after": [parent]}


@pytest.mark.parametrize("limit", ["", "max_running = 5"])
def test_a_daemon_that_freezes_while_a_claim_is_being_sent_holds_up_no_other(
    app, far_app, proxy, client, limit, large_job
):
    statement, options = large_job
    daemon = far_app.run(f"work\n{limit}", daemon='stale_after = "3s"')
    running = client.enqueue("work", {"gate": "gate"})
    far_app.wait_for_trace("start")
    trap = proxy.choke_reply(statement, "xxxx")
    in_transit = client.enqueue("work", **options)
    far_app.until(trap.sprung.is_set)
    daemon.signal(signal.SIGSTOP)
    app.open_gate()
    app.run(f"work\n{limit}")
    assert [client.wait(job_id, 30).state for job_id in (running, in_transit)] == ["completed"] * 2


def test_a_claim_stuck_in_a_dead_connection_is_cleared_by_its_own_daemon(
    far_app, proxy, client, large_job
):
    statement, options = large_job
    daemon = far_app.run("work", daemon='stale_after = "3s"')
    trap = proxy.choke_reply(statement, "xxxx")
    job_id = client.enqueue("work", **options)
    far_app.until(trap.sprung.is_set)
    proxy.stall()
    daemon.wait_for("database.lost")
    proxy.resume()
    assert client.wait(job_id, 30).attempts == 1
