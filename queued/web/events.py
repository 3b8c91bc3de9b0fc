"""A job's event stream, for a caller with a token or a page with a short-lived address."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from queued.model.job import Job
from queued.store.admin import tokens
from queued.store.admin.tokens import Role, Token
from queued.web.access import Calling
from queued.web.api import errors
from queued.web.services import Services, Shared
from queued.web.streams import MAX_STREAMS_PER_TOKEN

router = APIRouter(prefix="/api", responses=errors(401, 403, 404, 422, 429, 503))

LastEventId = Annotated[str | None, Header()]
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {}}},
    204: {"description": "The stream that is being resumed had reached its end."},
}
# The address is the only credential and no cookie counts, so a page of any origin may read it.
_ANY_ORIGIN = {"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "Last-Event-ID"}


class StreamAddress(BaseModel):
    path: str
    expires_at: datetime


@router.get("/jobs/{id}/events", response_model=None, responses=_STREAM)
async def follow_job(
    id: int, caller: Calling, services: Shared, last_event_id: LastEventId = None
) -> Response:
    """Server-sent events: the job now, then the job after each change, until it is final."""
    return _stream(await caller.client.get(id), caller.token, services, last_event_id)


@router.post("/jobs/{id}/events/address", status_code=201)
async def create_stream_address(id: int, caller: Calling, services: Shared) -> StreamAddress:
    """An address of the job's events that needs no token, and can be opened for ten minutes."""
    services.polls.spend(caller.token.id)
    job = await caller.client.get(id)
    key, expires_at = await services.perform(tokens.create_stream_key(caller.token.id, job.id))
    return StreamAddress(path=f"{router.prefix}/streams/{key}", expires_at=expires_at)


@router.get("/streams/{key}", response_model=None, responses=_STREAM)
async def follow_address(key: str, services: Shared, last_event_id: LastEventId = None) -> Response:
    """The events of the job that the address was made for, as the job's owner sees them."""
    found = await services.perform(tokens.find_by_stream_key(key))
    if not found:
        raise HTTPException(404, "This address is unknown, expired or revoked.", _ANY_ORIGIN)
    token, job_id = found
    job = (await services.client.get(job_id)).for_owner()
    # A page never gets the fields that are for operators, whoever made the address.
    response = _stream(job, replace(token, role=Role.APPLICATION), services, last_event_id)
    response.headers.update(_ANY_ORIGIN)
    return response


@router.options("/streams/{key}", include_in_schema=False)
async def allow_reconnecting() -> Response:
    """A browser may ask before it sends Last-Event-ID to another origin."""
    return Response(status_code=204, headers=_ANY_ORIGIN)


def _stream(job: Job, token: Token, services: Services, last_event_id: str | None) -> Response:
    if services.streams.open_for(token) >= MAX_STREAMS_PER_TOKEN:
        raise HTTPException(
            429, f"A token may have {MAX_STREAMS_PER_TOKEN:,} streams open.", {"Retry-After": "5"}
        )
    if job.state.final and last_event_id == job.state:
        return Response(status_code=204)  # which stops an EventSource from reconnecting

    async def events() -> AsyncIterator[str]:
        async with aclosing(services.streams.follow(job, token)) as changes:
            async for now in changes:
                yield f"id: {now.state}\ndata: {json.dumps(now.to_dict())}\n\n" if now else ":\n\n"

    # The header keeps nginx from holding events back.
    return StreamingResponse(events(), 200, {"X-Accel-Buffering": "no"}, "text/event-stream")
