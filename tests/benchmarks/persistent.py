"""PHP and Node programs that stay running, beside the usual queues of those languages."""

import time
from functools import partial
from pathlib import Path

from . import contenders, daemon, install
from .backlogs import ONE_HANDLER
from .lab import PROGRAMS
from .plan import Row, Section, Target

SLOTS = 4
SYMFONY = Path("/usr/share/php/Symfony/Component/Messenger/Bridge/Doctrine/autoload.php")
SYMFONY_PACKAGES = (
    "php-pgsql php-symfony-messenger php-symfony-doctrine-messenger php-doctrine-dbal"
)


def _php(*arguments):
    return ["php", str(PROGRAMS / "php_handlers.php"), *arguments]


def _node():
    return [str(install.node()), str(PROGRAMS / "node_handlers.cjs")]


def _fill(trial, command, jobs):
    table = daemon.toml_lines({"command": command, "persistent": True})
    daemon.install(trial, f"[queues.default]\nconcurrency = {SLOTS}\n[handlers.noop]\n{table}")
    ids = daemon.enqueue(trial.sql, jobs)
    trial.settle()
    return ids


def drain(command, lab):
    with lab.trial() as trial:
        return daemon.drain_cold(trial, _fill(trial, command(), lab.scaled(30_000)))


def mails(lab):
    """The clock includes the start of the daemon and every boot."""
    with lab.trial() as trial:
        ids = _fill(trial, _php("mail"), lab.scaled(50_000))
        began = time.monotonic()
        figures = daemon.drain_cold(trial, ids)
        with_own_output = """
            select count(*) from queued.job_output output join queued.jobs job on job.id = job_id
            where output.text = 'Sent mail ' || (job.payload ->> 'n') || chr(10)
        """
        stored = trial.wait_until(
            "every job had its output",
            lambda: trial.value("select count(distinct job_id) from queued.job_output") == len(ids),
        )
        if trial.value(with_own_output) != len(ids):
            raise RuntimeError("Some output was stored with another job")
        return figures | {"seconds": stored - began}


def symfony(lab):
    if not SYMFONY.exists():
        raise RuntimeError(f"Install Debian's {SYMFONY_PACKAGES}.")
    program, jobs = ("php", PROGRAMS / "with_symfony.php"), lab.scaled(1500)
    with lab.trial() as trial:
        trial.run(*program, "load", str(jobs))
        trial.settle()
        for _ in range(SLOTS):
            trial.start(*program, "work")
        unfinished = partial(trial.value, "select exists (select from messenger_messages)")
        return daemon.time_drain(trial, jobs, unfinished)


def graphile(lab):
    peer, jobs = contenders.Graphile("defaults"), lab.scaled(3000)
    with lab.trial() as trial:
        peer.prepare(trial)
        peer.load(trial, ONE_HANDLER, jobs)
        trial.settle()
        peer.start(trial)
        return daemon.time_drain(trial, jobs, partial(peer.unfinished, trial))


PEERS = [
    Row(f"Symfony Messenger, {SLOTS} consumers", symfony),
    Row("Graphile Worker, defaults", graphile),
]
FIVE_TIMES = tuple(Target("jobs/s", 5, peer.name) for peer in PEERS)
SECTIONS = [
    Section(
        "programs",
        f"A backlog of jobs that do nothing. queued runs persistent programs on {SLOTS} slots."
        " In the last row, the program takes 150 ms to boot and each job prints a line.",
        [
            *PEERS,
            Row("queued, PHP", partial(drain, _php), FIVE_TIMES),
            Row("queued, Node", partial(drain, _node), FIVE_TIMES),
            Row("queued, PHP, 50,000 mails", mails, (Target("seconds", 30, at_most=True),)),
        ],
        PEERS[-1].name,
    )
]
