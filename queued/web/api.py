"""The routes under /api."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import accumulate
from typing import Annotated, Any, cast

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel

from queued.client import calls, enqueueing
from queued.client.caller import own
from queued.client.signals import MAX_DATA_BYTES
from queued.errors import CommitUnknown, InvalidValue, QueuedError, WrongState
from queued.model.job import Job, State
from queued.model.meta import checked_meta, with_trace
from queued.model.options import Options
from queued.model.values import MAX_BYTES, MAX_DEPTH, encode
from queued.store.queue import jobs, retries
from queued.store.reports import job_summaries, output
from queued.web import idempotency
from queued.web.access import Calling
from queued.web.limits import read_body
from queued.web.schemas import Changes, Error, Filters, NewJob, Signalled, Stored
from queued.web.services import Shared

MAX_BODY_BYTES = MAX_BYTES + 1024 * 1024
_MAX_CHANGES_BYTES = 1024 * 1024
_MEANINGS = {
    400: "The body is not JSON.",
    401: "The token is missing, unknown or revoked.",
    403: "The token may not do that.",
    404: "There is no such job, or it is another's.",
    409: "The job's state forbids it.",
    413: "The body is too large.",
    422: "A field is wrong, and nothing was stored.",
    429: "The token reads too often, or has too many streams or pending jobs. See Retry-After.",
    503: "The database is unavailable.",
}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error, "description": _MEANINGS[status]} for status in statuses}


router = APIRouter(prefix="/api/jobs", responses=errors(401, 403, 422, 503))


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Bypasses FastAPI's encoder, which is slow on a large payload and may change it."""
    return Response(json.dumps(value), status, headers, "application/json")


def _body_of(model: type[BaseModel]) -> dict[str, Any]:
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}


# FastAPI would read the whole body before checking the token, so the route reads it itself.
@router.post(
    "",
    status_code=202,
    response_model=Job | Stored,
    responses=errors(400, 413, 429),
    openapi_extra={"parameters": [idempotency.PARAMETER], **_body_of(NewJob)},
)
async def enqueue(request: Request, caller: Calling, services: Shared) -> Response:
    """Stores a job. The answer is 202 only once it is committed.

    If the database becomes unreachable after that, the answer has only `id`. A `traceparent` header
    puts the job in the caller's trace.
    """
    new = _new_job(await read_body(request, MAX_BODY_BYTES), caller)
    if keys := request.headers.getlist(idempotency.HEADER):
        new |= idempotency.options(keys, caller.token.name, new)
    # Only this header, whose form is fixed, so that an owner cannot put text into `meta`.
    trace = {"traceparent": request.headers.get("traceparent", "")}
    new["meta"] = with_trace(new["meta"] or {}, trace) or None
    name, payload = new.pop("name"), encode(new.pop("payload"))
    texts, _ = enqueueing.options_here(caller.client, cast(Options, new))
    submit = enqueueing.submit_text(
        caller.client, name, [payload], texts, max_pending=caller.token.max_pending
    )
    async with services.backlog_turn(caller.token):
        [job_id] = await services.perform(submit)
    try:
        job = await caller.client.get(job_id)
    except QueuedError as error:
        if keys:  # The payloads cannot be compared, and the request is safe to send again.
            raise CommitUnknown(str(error)) from error
        # The job is stored, and after an error the caller would resend it.
        return json_response({"id": job_id}, 202, _location(job_id))
    if keys:
        idempotency.require_same_payload(job, payload)
    return json_response(job.to_dict(), 202, _location(job_id))


def _parsed(body: bytes) -> object:
    try:
        return json.loads(body)
    except RecursionError:
        raise HTTPException(400, f"The body has more than {MAX_DEPTH} levels.") from None
    except ValueError as error:
        raise HTTPException(400, f"The body cannot be read as JSON: {error}.") from None


def _fields(body: bytes, model: type[BaseModel], example: str) -> dict[str, Any]:
    parsed = _parsed(body)
    if not isinstance(parsed, dict):
        raise InvalidValue(f"The body must be an object, as {example}.", "body")
    for name in parsed:  # pydantic would build an error for every item
        if name not in model.model_fields:
            known = ", ".join(model.model_fields)
            raise InvalidValue(f"{name[:100]} is not a field. These are: {known}.", name[:100])
    return parsed


def _new_job(body: bytes, caller: Calling) -> dict[str, Any]:
    parsed = _fields(body, NewJob, '{"name": ..., "payload": ...}')
    for name in ("meta", "tenant", "queue"):
        if parsed.get(name) is not None and caller.client.owner is not None:
            raise HTTPException(403, f"{name}: only operators can set it.")
    if parsed.get("meta") is not None:
        checked_meta(parsed["meta"])
    given = dict(NewJob.model_validate(parsed))
    caller.require_handler(given["name"])
    given["priority"] = caller.priority(given["priority"])
    return given | {"owner": given["owner"] or caller.token.name}


@router.get("", response_model=list[Job], responses=errors(429))
async def list_jobs(
    request: Request, caller: Calling, services: Shared, filters: Annotated[Filters, Query()]
) -> Response:
    """The newest first. A page ends early at 16 MiB; the header `Link` leads to the next one."""
    services.polls.spend(caller.token.id)
    is_operator = caller.client.owner is None
    for field in ("error", "cause"):
        if getattr(filters, field) is not None and not is_operator:
            raise HTTPException(403, f"{field}: only operators can search errors.")
    owner = own(caller.client, filters.owner)
    selection = calls.select(**filters.model_dump(exclude={"limit", "owner"}), owner=owner)
    sizes = await services.perform(job_summaries.sizes(selection, filters.limit + 1))
    fitting = sum(total <= MAX_BYTES for total in accumulate(sizes.values()))
    ids = list(sizes)[: min(max(fitting, 1), filters.limit)]
    page = jobs.find(replace(selection, ids=ids), len(ids), diagnostics=is_operator)
    headers = {}
    if len(ids) < len(sizes):
        query = request.url.include_query_params(before=ids[-1]).query
        headers["Link"] = f'<{router.prefix}?{query}>; rel="next"'
    return json_response([job.to_dict() for job in await services.perform(page)], 200, headers)


@router.get("/{id}", response_model=Job, responses=errors(404, 429))
async def get_job(id: int, caller: Calling, services: Shared) -> Response:
    """Only operators get `last_error`, `history` and `meta`."""
    services.polls.spend(caller.token.id)
    return json_response((await caller.client.get(id)).to_dict())


@router.get("/{id}/output", response_model=output.OutputPage, responses=errors(404, 429))
async def get_output(
    id: int, caller: Calling, services: Shared, after: str = output.START
) -> Response:
    """What the job has printed and logged, for operators. Pass `cursor` as `after` to go on."""
    services.polls.spend(caller.token.id)
    if caller.client.owner is not None:
        raise HTTPException(403, "Only operators can read a job's output.")
    return json_response(asdict(await services.perform(calls.output(id, after))))


@router.post("/{id}/cancel", response_model=Job, responses=errors(404, 409))
async def cancel_job(id: int, caller: Calling, force: bool = False) -> Response:
    """Cancels a pending job, or asks a running one to stop, and does the same to its children.

    Asking again does no harm. With `force`, which is for operators, a running job is killed.
    The answer is 409 if the job has completed or failed.
    """
    job = await caller.client.cancel(id, caller.token.name, force=force)
    return json_response(stopped(job).to_dict())


@router.post("/{id}/retry", response_model=Job, responses=errors(404, 409, 429))
async def retry_job(id: int, caller: Calling, services: Shared, fresh: bool = False) -> Response:
    """Runs a failed or cancelled job again, and answers with the new job. It does so once.

    The new job keeps the finished steps, unless `fresh` is true.
    """
    failed, token = await caller.client.get(id), caller.token
    caller.require_handler(failed.name)
    async with services.backlog_turn(token):
        new_id = await services.perform(
            retries.retry(id, token.capped(failed.priority), token.max_pending, fresh=fresh)
        )
    job = await caller.client.get(new_id)
    return json_response(job.to_dict(), 200, _location(job.id))


@router.post(
    "/{id}/reschedule",
    response_model=Job,
    responses=errors(400, 404, 409, 413),
    openapi_extra=_body_of(Changes),
)
async def reschedule_job(id: int, request: Request, caller: Calling) -> Response:
    """Changes the time or the priority of a pending job, or of its latest retry.

    What the body leaves out stays as it is.
    """
    body = await read_body(request, _MAX_CHANGES_BYTES)
    changes = dict(Changes.model_validate(_fields(body, Changes, '{"delay": "0s"}')))
    if changes["priority"] is not None:
        caller.priority(changes["priority"])
    if caller.token.handlers is not None:
        caller.require_handler((await caller.client.get(id)).name)
    return json_response((await caller.client.reschedule(id, **changes)).to_dict())


@router.post(
    "/{id}/signals/{name:path}",
    responses=errors(400, 404, 409, 413),
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": {}}}}},
)
async def signal_job(id: int, name: str, request: Request, caller: Calling) -> Signalled:
    """Sends a signal, whose data is the body, or null without one. The first of a name counts.

    The answer is 409 if the job has completed or was cancelled.
    """
    caller.require_signal(name)
    body = await read_body(request, MAX_DATA_BYTES)
    return Signalled(first=await caller.client.signal(id, name, _parsed(body or b"null")))


def stopped(job: Job) -> Job:
    """Returns the job after a cancellation, or raises if it had already finished."""
    if job.state in (State.COMPLETED, State.FAILED):
        raise WrongState(f"Job {job.id} has already {job.state}, so it cannot be cancelled.")
    return job


def _location(job_id: int) -> dict[str, str]:
    return {"Location": f"{router.prefix}/{job_id}"}
