"""How long the dashboard and /metrics take over huge tables, a busy daemon and many streams."""

import json
import signal
import statistics
import time

import httpx

from . import daemon, history
from .plan import Row, Section, Target

STREAMS = 200
ROUNDS = 10
TENANTS = 10_000
PATHS = (
    "/",
    "/?period=7d",
    "/jobs",
    "/jobs?state=failed",
    "/jobs?state=running",
    "/jobs?name=noop",
    "/jobs?name=fail",
    "/jobs?state=failed&name=fail&error=code+7",
    "/jobs?stage=blocked",
    "/jobs?stage=later&name=noop",
    "/jobs/ID",
    "/failures",
    "/failures?name=fail",
    "/retry?name=fail",
    "/cancel?name=noop",
    "/search?q=FAIL",
    "/search?q=unknown",
    "/suggestions?q=p",
    "/daemons",
    "/limits",
    "/jobs/ID/output",
    "/tenants",
    "/tenants?name=tenant-7",
    "/schedules",
    "/groups",
    "/groups/progress?group=group-0",
    "/metrics",
)
FAILED = "mod(n, 167) = 0"
NAME = f"case when {FAILED} then 'fail' else 'past-' || mod(n, 10) end"
ATTEMPTS_AND_STATS = """
insert into queued.attempt (job_id, claim, started_at, finished_at, number, outcome, error, host)
select id, claim, started_at, finished_at, 1, 'failed', 'ValueError: code ' || id % 20, host
from queued.outcome where state = 'failed';
insert into queued.job_stats
select date_bin('1 hour', finished_at, 'epoch'), name, state,
    width_bucket(duration_ms, queued.duration_bounds_ms()), 0, count(*), sum(duration_ms), 0
from queued.outcome group by 1, 2, 3, 4
"""
CONNECTIONS = "select count(*) from pg_stat_activity where application_name = 'web'"


def seed(trial):
    daemon.install(trial)
    history.write(trial, trial.lab.scaled(5_000_000, 1000), NAME, FAILED, span="6 days")
    trial.sql.execute(ATTEMPTS_AND_STATS)
    tenants = trial.lab.scaled(TENANTS, 10)
    each = trial.lab.scaled(2_000_000, STREAMS) // tenants
    for number in range(tenants):
        daemon.enqueue(
            trial.sql, each, tenant=f"tenant-{number}", group_key=f"group-{number // 100}"
        )


def serve(trial):
    """A client of a new server, as an operator."""
    token = trial.run(*daemon.QUEUED, "token", "create", "bench", "--operator").strip()
    command = ("env", "PGAPPNAME=web", *daemon.QUEUED, "serve", "--bind", "127.0.0.1:0")
    log = trial.logs[trial.start(*command, stop_with=signal.SIGTERM)]
    trial.wait_until("the server was ready", lambda: "web.ready" in log.read_text())
    client = httpx.Client(
        base_url=json.loads(log.read_text().split("\n")[0])["url"],
        headers={"Authorization": f"Bearer {token}"},
        limits=httpx.Limits(),
        timeout=60,
        trust_env=False,
        follow_redirects=True,
    )
    return trial.cleanup.enter_context(client)


def pages(lab):
    with lab.trial() as trial:
        seed(trial)
        trial.settle()
        web = serve(trial)
        failed = trial.value("select max(job_id) from queued.attempt")
        last = trial.value("select max(id) from queued.pending")
        for job_id in range(last, last - STREAMS, -1):
            stream = web.stream("GET", f"/api/jobs/{job_id}/events")
            trial.cleanup.enter_context(stream).raise_for_status()
        for path in ("/", "/tenants"):  # The server's first count has no earlier one to show.
            web.get(path).raise_for_status()
        daemon.start(trial)
        times = {path: [] for path in PATHS}
        connections = 0
        for _ in range(ROUNDS):
            for path in PATHS:
                began = time.monotonic()
                web.get(path.replace("ID", str(failed))).raise_for_status()
                times[path].append(1000 * (time.monotonic() - began))
            connections = max(connections, trial.value(CONNECTIONS))
        return {
            **{f"{path} ms": statistics.median(each) for path, each in times.items()},
            "slowest answer ms": max(map(max, times.values())),
            "connections": connections,
            "pending at the end": trial.value("select count(*) from queued.pending"),
        }


SECTIONS = [
    Section(
        "web",
        f"The median of {ROUNDS} requests each, with 2,000,000 pending and 5,000,000 finished jobs"
        f" (30,000 failed), {TENANTS:,} tenants,"
        f" a daemon draining at full speed and {STREAMS} event streams open.",
        [
            Row(
                "queued serve",
                pages,
                tuple(
                    Target(f"{each} ms", 300, at_most=True) for each in (*PATHS, "slowest answer")
                ),
                once=True,
            )
        ],
    )
]
