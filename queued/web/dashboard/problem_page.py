"""The page that says what went wrong, and where to go next."""

from __future__ import annotations

import re
from contextlib import suppress

from fastapi import Request, Response

from queued.errors import QueuedError, WrongState
from queued.store.reports.latest_retries import Retry, latest_retries
from queued.web.dashboard.rendering import came_from, render
from queued.web.problems import Problem, for_page
from queued.web.services import Services


async def show(
    request: Request, services: Services, error: Exception, problem: Problem
) -> Response:
    job_ids = _jobs_named_in(error)
    retries: dict[int, Retry] = {}
    if job_ids:
        with suppress(QueuedError):  # The refusal matters more than these links.
            retries = await services.perform(latest_retries(job_ids))
    return render(
        request,
        "problem.html",
        problem.status,
        problem.headers,
        problem=for_page(error, problem),
        is_action=request.method == "POST",
        back=came_from(request),
        job_ids=job_ids,
        retries=retries,
    )


def _jobs_named_in(error: Exception) -> list[int]:
    """Such a refusal names the job, and any other job that is in its way."""
    if not isinstance(error, WrongState):
        return []
    return list(dict.fromkeys(map(int, re.findall(r"\b[Jj]ob ([0-9]{1,18})\b", str(error)))))
