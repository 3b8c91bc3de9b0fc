"""The pages that only read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from queued.client import calls
from queued.errors import InvalidValue
from queued.health import BEHIND_S, assess
from queued.job import State
from queued.store.queue import pauses
from queued.store.queue.jobs import Selection
from queued.store.reports import daemons, job_summaries, trends
from queued.store.reports.status import HandlerStatus, is_paused
from queued.web.dashboard import charts
from queued.web.dashboard.rendering import render
from queued.web.dashboard.sign_in import SignedIn
from queued.web.dashboard.verdict import verdicts
from queued.web.services import FAILURE_GROUPS, Shared
from queued.web.shapes import Filters

router = APIRouter()


@router.get("/")
async def overview(
    request: Request, _: SignedIn, services: Shared, period: str = "1h", handler: str = ""
) -> Response:
    if period not in charts.PERIODS:
        raise InvalidValue(f"period must be one of: {', '.join(charts.PERIODS)}.", "period")
    shown = charts.PERIODS[period]
    reading = await services.status.latest()
    groups = (await services.failures.latest()).value
    paused = await services.perform(pauses.pauses())
    handlers = [
        _with_pause(each, paused) for each in reading.value.handlers if handler in ("", each.name)
    ]
    steps = await services.perform(trends.trends(shown.step, shown.steps, handler or None))
    due = {each.name: float(each.backlog.due) for each in handlers if each.backlog.due}
    steps[-1] = replace(steps[-1], due=due)
    times = [step.at for step in steps]
    colours = charts.colours_for(steps, [each.name for each in handlers])
    health = assess(handlers, await services.perform(daemons.daemons()))
    return render(
        request,
        "overview.html",
        period=period,
        periods=charts.PERIODS,
        handler=handler,
        handlers=handlers,
        paused=pauses.names(paused, pauses.Kind.HANDLER),
        age_s=reading.age_s,
        behind_s=BEHIND_S,
        verdicts=verdicts(health),
        living=len(health.live_daemons),
        groups=[group for group in groups if handler in ("", group.name)],
        colours=colours,
        completed=sum(sum(step.completed.values()) for step in steps),
        failed=sum(sum(step.failed.values()) for step in steps),
        backlog=charts.bars(times, [step.due for step in steps], colours),
        throughput=charts.bars(times, [step.completed for step in steps], colours),
        failures=charts.bars(times, [step.failed for step in steps], colours),
        waits=charts.lines(times, [step.mean_wait_s for step in steps], colours),
    )


def _with_pause(handler: HandlerStatus, paused: list[pauses.Paused]) -> HandlerStatus:
    """A pause must show at once, though the cached status may be seconds old."""
    return replace(handler, paused=is_paused(handler.name, handler.queues, paused))


@router.get("/failures")
async def failures(request: Request, _: SignedIn, services: Shared) -> Response:
    reading = await services.failures.latest()
    return render(
        request, "failures.html", groups=reading.value, age_s=reading.age_s, limit=FAILURE_GROUPS
    )


def selected(fields: Mapping[str, str]) -> Selection:
    """The filters of a form, which sends its empty fields too."""
    filters = Filters.model_validate({key: value for key, value in fields.items() if value})
    return calls.select(**filters.model_dump(exclude={"limit"}))


@router.get("/jobs")
async def jobs(request: Request, _: SignedIn, services: Shared) -> Response:
    filters, page_size = dict(request.query_params), 50
    try:
        found = await services.perform(job_summaries.summaries(selected(filters), page_size + 1))
        problem = None
    except InvalidValue as error:  # shown beside the form, which keeps what was typed
        found, problem = [], str(error)
    return render(
        request,
        "jobs.html",
        422 if problem else 200,
        jobs=found[:page_size],
        has_more=len(found) > page_size,
        is_first=not filters.pop("before", None),
        filters={
            key: filters.get(key, "")
            for key in ("state", "name", "owner", "tenant", "group", "since", "error")
        },
        problem=problem,
        states=list(State),
    )
