"""The routes under /api/causes."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from queued.client import calls
from queued.errors import InvalidValue
from queued.model.job import State
from queued.store.queue import bulk, bulk_actions, job_errors
from queued.store.queue.selection import Selection
from queued.store.reports import failures
from queued.web.access import Calling
from queued.web.api import errors
from queued.web.schemas import Filters
from queued.web.services import Services, Shared

router = APIRouter(prefix="/api/causes", responses=errors(401, 403, 422, 429, 503))


@router.get("")
async def list_causes(
    caller: Calling, services: Shared, filters: Annotated[Filters, Query()]
) -> list[failures.FailureGroup]:
    """The failed jobs that were not retried, by cause, the largest first. For operators only."""
    selection = _selected(caller, services, filters)
    if selection.state not in (None, State.FAILED):
        raise InvalidValue("Causes group failed jobs, so they take no other state.", "state")
    return await services.perform(failures.by_error(selection, filters.limit))


@router.get("/{id}/errors")
async def list_errors(
    id: str, caller: Calling, services: Shared, filters: Annotated[Filters, Query()]
) -> list[job_errors.DistinctError]:
    """The distinct errors of a cause's newest 20,000 jobs that were not retried.

    They are its failed jobs, unless `state` names another. Each `cause` is a filter for /api/jobs.
    """
    selection = _selected(caller, services, filters.model_copy(update={"cause": id}))
    selection = replace(selection, state=selection.state or State.FAILED)
    ids = await services.perform(bulk.matching(selection, bulk_actions.MAX_JOBS, newest_first=True))
    return await services.perform(job_errors.distinct_errors(ids, filters.limit))


def _selected(caller: Calling, services: Services, filters: Filters) -> Selection:
    services.polls.spend(caller.token.id)
    if caller.client.owner is not None:
        raise HTTPException(403, "Only operators can read errors.")
    return replace(calls.select(**filters.model_dump(exclude={"limit"})), retried=False)
