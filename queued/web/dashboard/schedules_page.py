"""The page of schedules, and its button that runs one now."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo

from fastapi import APIRouter, HTTPException, Request, Response

from queued.config.cron import zone_named
from queued.config.schedules import stored_times
from queued.errors import InvalidValue
from queued.logs import log
from queued.model.schedule import StoredSchedule
from queued.model.values import checked_text
from queued.store.queue import schedules
from queued.store.reports import daemons
from queued.web.dashboard.paging import PAGE_SIZE
from queued.web.dashboard.rendering import link, render
from queued.web.dashboard.sign_in import OwnForm, SignedIn, go_to
from queued.web.services import Shared

router = APIRouter()


@dataclass(frozen=True)
class ScheduleRow:
    schedule: StoredSchedule
    times: str  # in words
    zone: tzinfo
    problem: str | None
    has_daemon: bool


def _row(schedule: StoredSchedule, living: Sequence[daemons.DaemonStatus]) -> ScheduleRow:
    has_daemon = any(schedule.name in each.schedules or not schedule.in_config for each in living)
    try:
        times = stored_times(schedule.cron, schedule.every, schedule.timezone)
    except InvalidValue as error:
        return ScheduleRow(schedule, "", UTC, str(error), has_daemon)
    zone = zone_named(schedule.timezone)
    return ScheduleRow(schedule, times.describe(), zone, schedule.problem, has_daemon)


@router.get("/schedules")
async def list_schedules(
    request: Request,
    _: SignedIn,
    services: Shared,
    owner: str = "",
    after_owner: str = "",
    after_name: str = "",
) -> Response:
    for field, text in request.query_params.items():
        if text:
            checked_text(text, field)
    after = (after_owner, after_name)
    found = await services.perform(
        schedules.find(owner.strip() or None, after_key=after, limit=PAGE_SIZE + 1)
    )
    living = [each for each in await services.perform(daemons.daemons()) if each.alive]
    return render(
        request,
        "schedules.html",
        owner=owner,
        rows=[_row(each, living) for each in found[:PAGE_SIZE]],
        is_first=not any(after),
        has_more=len(found) > PAGE_SIZE,
    )


@router.post("/schedules/run")
async def run_schedule(form: OwnForm, operator: SignedIn, services: Shared) -> Response:
    name = checked_text(form.get("name", ""), "name")
    owner = checked_text(form["owner"], "owner") if "owner" in form else None
    job_id, is_new = await services.perform(schedules.run_now(owner, name))
    if job_id is None:
        raise HTTPException(404, f'There is no schedule named "{name}". It may have been removed.')
    if is_new:
        log.info("web.schedule_run", by=operator.name, name=name, owner=owner, job_id=job_id)
    return go_to(link(f"/jobs/{job_id}", overlap=not is_new))
