"""The faults of the chaos run. Each mends what it broke before it returns."""

import os
import signal
import time
from contextlib import contextmanager, suppress

import psutil

from tests.chaos.checker import Disruption
from tests.chaos.cluster import STALE_AFTER_S
from tests.support.processes import children, workers


def _ready(cluster, host):
    def is_ready():
        cluster.revive()  # An earlier fault may have ended its start.
        return host.daemon.events("daemon.ready")

    cluster.app.until(is_ready, "daemon.ready")
    return host


def _kill_one(pids, chance):
    """Returns the pid that it killed, if any."""
    with suppress(ProcessLookupError, IndexError):
        os.kill(pid := chance.choice(pids), signal.SIGKILL)
        return pid
    return None


def kill_worker(cluster, chance):
    began = time.time()
    pid = cluster.app.until(lambda: _kill_one(workers(chance.choice(cluster.hosts).daemon), chance))
    cluster.disruptions.append(Disruption(pid, began, time.time()))


def kill_warden(cluster, chance):
    daemon = _ready(cluster, chance.choice(cluster.hosts)).daemon
    losses = len(daemon.events("warden.lost"))
    with cluster.disrupting(daemon.pid):
        cluster.app.until(lambda: _kill_one(children(daemon, "queued.system.warden"), chance))
        daemon.wait_for("warden.lost", losses + 1)
        cluster.app.until(lambda: children(daemon, "queued.system.warden"))


def kill_daemon(cluster, chance):
    host = _ready(cluster, chance.choice(cluster.hosts[1:]))
    with cluster.disrupting(host.daemon.pid):
        host.daemon.kill()
    cluster.launch(host)


def stop_daemon(cluster, chance):
    host = _ready(cluster, chance.choice(cluster.hosts[1:]))
    with cluster.disrupting(host.daemon.pid):
        status = host.daemon.stop()
    if status:
        cluster.surprises.append(f"Exit status {status} after SIGTERM:\n{host.daemon.story()}")
    cluster.launch(host)


def reload(cluster, chance):
    _ready(cluster, chance.choice(cluster.hosts)).daemon.signal(signal.SIGHUP)


@contextmanager
def _frozen(host):
    host.daemon.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        host.daemon.signal(signal.SIGCONT)


@contextmanager
def _cut_off(host):
    host.proxy.stall()
    try:
        yield
    finally:
        host.proxy.resume()


def brief_freeze(cluster, chance):
    host = chance.choice(cluster.hosts)
    with cluster.disrupting(host.daemon.pid), _frozen(host):
        time.sleep(chance.uniform(0.1, STALE_AFTER_S / 2))


def brief_stall(cluster, chance):
    host = chance.choice(cluster.hosts)
    with cluster.disrupting(host.daemon.pid), _cut_off(host):
        time.sleep(chance.uniform(0.1, STALE_AFTER_S / 2))


def _lose_a_job(cluster, silenced, *, finishing):
    """Silences a daemon with a job in hand, until another has started that job."""
    gates = cluster.app.folder / "gates"
    job_id = cluster.client.enqueue("bait")

    def runners():
        return [
            text for path in sorted(gates.glob(f"{job_id}-*-parent")) if (text := path.read_text())
        ]

    pid = int(cluster.app.until(runners, "the bait to start")[0])
    [host] = [host for host in cluster.hosts if host.daemon.pid == pid]
    with cluster.disrupting(pid), silenced(host):
        if finishing:
            (gates / f"{job_id}-first").touch()
        cluster.app.until(lambda: runners()[1:], "another daemon to start the bait")
    if finishing:  # the late outcome should meet a job that is still running
        with suppress(AssertionError):
            cluster.app.until(
                lambda: (
                    host.daemon.events("job.outcome_refused", job_id=job_id)
                    or cluster.client.get(job_id).state.final
                ),
                timeout=STALE_AFTER_S,
            )
    for gate in ("first", "later"):
        (gates / f"{job_id}-{gate}").touch()


def freeze_while_running(cluster, _):
    _lose_a_job(cluster, _frozen, finishing=False)


def freeze_while_finishing(cluster, _):
    _lose_a_job(cluster, _frozen, finishing=True)


def partition(cluster, chance):
    _lose_a_job(cluster, _cut_off, finishing=chance.random() < 0.5)


def _lose_reply(cluster, proxy, request, nudge):
    trap = proxy.lose_reply(request)
    cluster.app.until(lambda: trap.sprung.wait(0.2) or nudge(), f"a reply to {request}")
    proxy.disarm()


def lose_claim_reply(cluster, chance):
    host = chance.choice(cluster.hosts)
    with cluster.disrupting(host.daemon.pid):
        _lose_reply(cluster, host.proxy, ".claim(", lambda: None)


def lose_outcome_reply(cluster, chance):
    def nudge():
        cluster.client.enqueue_many("quick", [{"seconds": 0.01}] * 20)

    host = chance.choice(cluster.hosts)
    with cluster.disrupting(host.daemon.pid):
        _lose_reply(cluster, host.proxy, ".complete(", nudge)


def lose_enqueue_reply(cluster, _):
    _lose_reply(cluster, cluster.producers_proxy, ".submit(", lambda: None)


def restart_database(cluster, chance):
    with cluster.disrupting():
        cluster.server.stop()
        time.sleep(chance.uniform(0, 1))
        cluster.server.start()


def kill_database(cluster, _):
    postmaster = psutil.Process(cluster.server.pid)
    with cluster.disrupting():
        postmaster.suspend()
        for process in (*postmaster.children(), postmaster):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        cluster.app.until(lambda: not cluster.server.pid)
        cluster.server.start()


# Dealt in shuffled rounds, so that even a short run meets each kind.
DECK = [
    *[kill_worker] * 4,
    *[kill_daemon, reload, lose_claim_reply] * 2,
    kill_warden,
    stop_daemon,
    brief_freeze,
    brief_stall,
    freeze_while_running,
    freeze_while_finishing,
    partition,
    lose_outcome_reply,
    lose_enqueue_reply,
    restart_database,
    kill_database,
]
