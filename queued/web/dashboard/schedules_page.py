"""The page of schedules, and its button that runs one now."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from fastapi import APIRouter, HTTPException, Request, Response

from queued.config.cron import zone_named
from queued.logs import log
from queued.model.schedule import StoredSchedule
from queued.model.values import checked_text
from queued.store.driver.statement import Operation
from queued.store.queue import pauses, schedules
from queued.store.reports import daemons, names, status
from queued.store.reports.latest_retries import Retry, latest_retries
from queued.store.reports.schedule_entries import Entry, from_stored, pause_ends
from queued.web.dashboard.paging import PAGE_SIZE
from queued.web.dashboard.rendering import link, render
from queued.web.dashboard.sign_in import OwnForm, SignedIn, go_to
from queued.web.services import Shared

router = APIRouter()
_SOON = timedelta(minutes=15)
_SUGGESTIONS = 20


@dataclass(frozen=True)
class ScheduleRow:
    entry: Entry
    zone: tzinfo
    allows_overlap: bool
    has_daemon: bool  # one that fires it
    has_missed_slot: bool
    is_due_soon: bool
    obstacles: list[str]  # why its jobs would not start
    retry: Retry | None  # of its last job

    @property
    def unfinished_job_id(self) -> int | None:
        job_id, state = self.retry or (self.entry.last_job_id, self.entry.last_job_state)
        return job_id if state and not state.final else None


def _rows(found: Sequence[StoredSchedule]) -> Operation[list[ScheduleRow]]:
    living = [each for each in (yield from daemons.daemons()) if each.alive]
    paused = yield from pauses.pauses()
    retries = yield from latest_retries(each.last_job_id for each in found if each.last_job_id)
    now, ends = datetime.now(UTC), pause_ends(paused)
    rows = []
    for stored in found:
        entry = from_stored(stored, now, 1, ends)
        rows.append(
            ScheduleRow(
                entry,
                zone_named(entry.timezone),
                allows_overlap=stored.overlap,
                has_daemon=any(stored.name in d.schedules or not stored.in_config for d in living),
                has_missed_slot=not entry.paused and (stored.next_slot or now) < now,
                is_due_soon=any(run - now < _SOON for run in entry.next_runs),
                obstacles=list(_obstacles(entry, living, paused)),
                retry=retries.get(stored.last_job_id or 0),
            )
        )
    return rows


def _obstacles(
    entry: Entry, living: list[daemons.DaemonStatus], paused: list[pauses.Paused]
) -> Iterator[str]:
    if entry.handler is None:
        return
    queues = daemons.queues_of(entry.handler, None, living)
    if not queues:
        is_broken = any(entry.handler in each.broken for each in living)
        yield "handler cannot be loaded" if is_broken else "no daemon serves its handler"
    if status.is_paused(entry.handler, queues, paused):
        yield "handler paused"
    if entry.tenant in pauses.names(paused, pauses.Kind.TENANT):
        yield "tenant paused"


@router.get("/schedules")
async def list_schedules(
    request: Request,
    _: SignedIn,
    services: Shared,
    name: str = "",
    owner: str = "",
    after_owner: str = "",
    after_name: str = "",
) -> Response:
    for field, text in request.query_params.items():
        if text:
            checked_text(text, field)
    name = await services.perform(names.resolve("schedule", name))
    owner = await services.perform(names.resolve("schedule_owner", owner))
    after = (after_owner, after_name)
    found = await services.perform(
        schedules.find(owner or None, name or None, after_key=after, limit=PAGE_SIZE + 1)
    )
    return render(
        request,
        "schedules.html",
        name=name,
        owner=owner,
        rows=await services.perform(_rows(found[:PAGE_SIZE])),
        suggestions={} if found else await services.perform(_suggestions(name, owner)),
        max_suggestions=_SUGGESTIONS,
        is_first=not any(after),
        has_more=len(found) > PAGE_SIZE,
    )


def _suggestions(name: str, owner: str) -> Operation[dict[str, list[str]]]:
    """For each field of the finder that holds no stored name, the names that start with it."""
    suggestions = {}
    for field, kind, text in (("name", "schedule", name), ("owner", "schedule_owner", owner)):
        matching = (yield from names.starting_with(kind, text, _SUGGESTIONS + 1)) if text else []
        if matching and text not in matching:
            suggestions[field] = matching
    return suggestions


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
