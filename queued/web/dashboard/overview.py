"""The overview: the health, the charts and each handler's figures."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from fastapi import APIRouter, HTTPException, Request, Response

from queued.config.files import suggest
from queued.errors import InvalidValue
from queued.model.values import checked_text
from queued.store.queue import pauses
from queued.store.reports import daemons, job_stats, names, trends
from queued.store.reports.health import assess
from queued.store.reports.job_stats import Finished
from queued.store.reports.status import Backlog, HandlerStatus, is_paused
from queued.web.dashboard import charts
from queued.web.dashboard.health_messages import health_messages
from queued.web.dashboard.limits_page import limit_rows
from queued.web.dashboard.pause_rows import pause_rows, some_of_each_kind
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.services import Services, Shared

router = APIRouter()


@router.get("/")
async def overview(
    request: Request, _: SignedIn, services: Shared, period: str = "1h", handler: str = ""
) -> Response:
    if period not in charts.PERIODS:
        raise InvalidValue(f"period must be one of: {', '.join(charts.PERIODS)}.", "period")
    shown = charts.PERIODS[period]
    reading = await services.status.latest()
    current = {each.name: each for each in reading.value.handlers}
    if handler and handler not in current:
        handler = await _known(handler, current, services)
    groups = (await services.failures(handler or None).latest()).value
    paused = await services.perform(pauses.pauses())
    steps = await services.perform(trends.trends(shown.length, shown.step, handler or None))
    # The table adds up the charts' own figures, so the two always agree.
    completed = _summed(step.completed for step in steps)
    failed_attempts = _summed(step.failed_attempts for step in steps)
    ran = _summed(step.ran for step in steps)
    duration_ms = _summed(step.duration_ms for step in steps)
    listed = [handler] if handler else sorted({*current, *ran, *failed_attempts})
    handlers = [_with_pause(current.get(name) or _idle(name), paused) for name in listed]
    steps[-1].raise_peak({each.name: each.backlog.due for each in handlers if each.backlog.due})
    times = [step.at for step in steps]
    colours = charts.colours_for(steps, listed)
    health = assess(handlers, await services.perform(daemons.daemons()))
    if handler:
        health = replace(health, broken=[each for each in health.broken if each.name == handler])
        paused = await _pauses_of(handlers[0], paused, services)
    held = await pause_rows(services, paused, reading.value.handlers)
    limits = await limit_rows(services, reading.value.limits, paused)
    return render(
        request,
        "overview.html",
        period=period,
        periods=charts.PERIODS,
        ticks=[at.strftime(shown.time_format) for at in (times[0], times[len(times) // 2])],
        handler=handler,
        handlers=handlers,
        paused=pauses.names(paused, pauses.Kind.HANDLER),
        age_s=reading.age_s,
        behind={each.name for each in health.behind},
        failing={each.name for each in health.failing},
        broken={each.name for each in health.broken},
        health_messages=health_messages(health, held),
        pauses=some_of_each_kind(held),
        pause_count=len(held),
        paused_limits={name for each in paused for name in each.handlers},
        limits=[row for row in limits if not handler or handler in row.handlers],
        living=len(health.live_daemons) - len(health.late_daemons),
        groups=groups,
        colours=colours,
        completed=completed,
        failed=_summed(step.failed for step in steps).total(),
        failed_attempts=failed_attempts,
        mean_duration_ms={name: duration_ms[name] / jobs for name, jobs in ran.items()},
        backlog=charts.peaks(times, [step.due for step in steps], colours),
        throughput=charts.bars(times, [step.completed for step in steps], colours),
        failures=charts.bars(times, [step.failed_attempts for step in steps], colours),
        waits=charts.lines(times, [step.mean_wait_s for step in steps], colours),
    )


async def _known(text: str, current: Collection[str], services: Services) -> str:
    """The handler that the text means."""
    stored = await services.perform(names.spellings("name", checked_text(text, "handler")))
    if text in stored:
        return text
    known = {*current, *stored, *await services.perform(job_stats.totals())}
    found = names.meant(text, known)
    if len(found) != 1:
        fix = suggest(text, found or known, "no daemon serves it, and no job has had that name.")
        raise HTTPException(404, f'The handler "{text}" is unknown: {fix}')
    return found[0]


async def _pauses_of(
    handler: HandlerStatus, paused: list[pauses.Paused], services: Services
) -> list[pauses.Paused]:
    """The pauses that can hold back this handler's jobs. Any tenant may have such jobs."""
    schedules = await services.perform(pauses.paused_schedules_of(handler.name))
    queues = {*handler.queues, *handler.backlog.by_queue}
    return [
        each
        for each in paused
        if each.kind is pauses.Kind.TENANT
        or handler.name in each.handlers
        or (each.holds(pauses.Kind.HANDLER) and each.name == handler.name)
        or (each.holds(pauses.Kind.QUEUE) and each.name in queues)
        or (each.kind is pauses.Kind.SCHEDULE and (each.owner, each.name) in schedules)
    ]


def _summed(figure: Iterable[Mapping[str, float]]) -> Counter[str]:
    total = Counter[str]()
    for values in figure:
        total.update(values)
    return total


def _idle(name: str) -> HandlerStatus:
    """A handler that ran earlier, and now has no daemon and no jobs."""
    return HandlerStatus(name, [], False, Backlog(), 0, Finished())


def _with_pause(handler: HandlerStatus, paused: list[pauses.Paused]) -> HandlerStatus:
    """A pause must show at once, though the cached status may be seconds old."""
    return replace(handler, paused=is_paused(handler.name, handler.queues, paused))
