"""/metrics and /healthz."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from queued.store.admin import migrate
from queued.store.admin.tokens import Role
from queued.store.reports import daemons, job_stats
from queued.store.reports.daemons import DaemonState, DaemonStatus
from queued.store.reports.health import assess
from queued.store.reports.job_stats import Finished
from queued.store.reports.status import HandlerStatus, Status
from queued.web.access import bearer_token
from queued.web.cached_query import CachedResult
from queued.web.schemas import Error
from queued.web.services import Shared

router = APIRouter(responses={503: {"model": Error, "description": "The database is unavailable."}})


@router.get("/healthz")
async def health(services: Shared) -> dict[str, str]:
    """Whether the queue's database answers. It needs no token, and so tells nothing else."""
    migrate.require_current(
        await services.perform(migrate.version(services.client.session.database.schema))
    )
    return {"status": "ok"}


@router.get(
    "/metrics",
    response_model=None,
    responses={200: {"content": {"text/plain": {}}}, 401: {"model": Error}, 403: {"model": Error}},
)
async def metrics(request: Request, services: Shared) -> Response:
    """For Prometheus. It needs a metrics token, unless the server has `--public-metrics`."""
    if not services.settings.public_metrics:
        await bearer_token(request, services, Role.METRICS, Role.OPERATOR)
    collector = _QueueCollector(
        await services.status.latest(),
        await services.perform(job_stats.totals()),
        await services.perform(daemons.daemons()),
    )
    return Response(generate_latest(collector), media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _QueueCollector(Collector):
    status: CachedResult[Status]
    totals: Mapping[str, Finished]
    daemons: list[DaemonStatus]

    def collect(self) -> Iterator[Metric]:
        yield from self._backlog()
        yield from self._limits()
        yield from self._finished()
        yield from self._daemons()

    def _backlog(self) -> Iterator[Metric]:
        handlers = self.status.value.handlers
        assessed = assess(handlers, self.daemons)
        behind = {each.name for each in assessed.behind}
        failing = {each.name for each in assessed.failing}
        live = GaugeMetricFamily(
            "queued_jobs", "Jobs that are not final.", labels=["handler", "state"]
        )
        for each in handlers:
            for state in ("due", "scheduled", "blocked", "running", "prefetched"):
                live.add_metric([each.name, state], getattr(each.backlog, state))
        yield live
        gauges: dict[tuple[str, str], Callable[[HandlerStatus], float]] = {
            ("oldest_due_seconds", "How long the oldest due job has waited."): (
                lambda each: each.backlog.oldest_due_s or 0
            ),
            ("oldest_running_seconds", "How long the oldest running job has run."): (
                lambda each: each.backlog.oldest_running_s or 0
            ),
            ("unretried_failures", "Failed jobs that are kept and were not retried."): (
                lambda each: each.unretried_failures
            ),
            ("handler_behind", "1 while a job that could start has waited too long."): (
                lambda each: each.name in behind
            ),
            ("handler_failing", "1 while many of its latest attempts have failed."): (
                lambda each: each.name in failing
            ),
            ("handler_paused", "1 while it is paused."): lambda each: each.paused,
            ("handler_served", "1 while a living daemon serves it."): (
                lambda each: bool(each.queues)
            ),
        }
        for (name, meaning), read in gauges.items():
            gauge = GaugeMetricFamily(f"queued_{name}", meaning, labels=["handler"])
            for each in handlers:
                gauge.add_metric([each.name], read(each))
            yield gauge
        yield GaugeMetricFamily(
            "queued_backlog_age_seconds", "The age of the gauges by handler.", self.status.age_s
        )

    def _limits(self) -> Iterator[Metric]:
        """Where the daemons' configs differ, it gives the numbers of one."""
        labels = ["limit", "kind", "setting"]
        most = GaugeMetricFamily("queued_limit_max", "What a limit allows.", labels=labels)
        used = GaugeMetricFamily("queued_limit_used", "What is in use of it.", labels=labels)
        limits = {
            (each.limit.name, each.limit.is_shared): each for each in self.status.value.limits
        }
        for (name, is_shared), each in limits.items():
            for setting, allowed, in_use in (
                ("max_running", each.limit.max_running, each.running),
                ("rate_limit", each.limit.rate, each.started),
            ):
                if allowed:
                    values = [name, "shared" if is_shared else "handler", setting]
                    most.add_metric(values, allowed)
                    used.add_metric(values, in_use)
        yield from (most, used)

    def _finished(self) -> Iterator[Metric]:
        outcomes = CounterMetricFamily(
            "queued_jobs_finished", "Jobs that became final.", labels=["handler", "state"]
        )
        attempts = CounterMetricFamily(
            "queued_failed_attempts", "Attempts that failed, retried or not.", labels=["handler"]
        )
        waits = CounterMetricFamily(
            "queued_job_wait_seconds", "From due to the last start, summed.", labels=["handler"]
        )
        durations = HistogramMetricFamily(
            "queued_job_duration_seconds", "Finished jobs' last attempts.", labels=["handler"]
        )
        # Zeros for a new handler, or increase() would miss its first failure.
        idle = {each.name: Finished() for each in self.status.value.handlers}
        for name, finished in {**idle, **self.totals}.items():
            for state in ("completed", "failed", "cancelled"):
                outcomes.add_metric([name, state], getattr(finished, state))
            attempts.add_metric([name], finished.failed_attempts)
            waits.add_metric([name], finished.waited_ms / 1000)
            if finished.histogram:
                bounds = [*(str(bound / 1000) for bound in finished.bounds_ms), "+Inf"]
                buckets = list(zip(bounds, finished.histogram, strict=True))
                durations.add_metric([name], buckets, finished.duration_ms / 1000)
        yield from (outcomes, attempts, waits, durations)

    def _daemons(self) -> Iterator[Metric]:
        alive = sum(daemon.alive for daemon in self.daemons)
        yield GaugeMetricFamily("queued_daemons", "Daemons that are not silent.", alive)
        silences = GaugeMetricFamily(
            "queued_daemon_heartbeat_age_seconds",
            "The time since a daemon's last heartbeat.",
            labels=["host", "daemon"],
        )
        states = GaugeMetricFamily(
            "queued_daemon_state", "1 for a daemon's state.", labels=["host", "daemon", "state"]
        )
        for daemon in self.daemons:
            for state in DaemonState:
                states.add_metric([daemon.host, str(daemon.id), state.value], daemon.state is state)
            silences.add_metric([daemon.host, str(daemon.id)], daemon.silent_s)
        yield from (silences, states)
