"""Builds the application from its routes, error handlers and middleware."""

from __future__ import annotations

from dataclasses import replace
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from queued.web import api, causes, events, metrics
from queued.web.dashboard import (
    actions,
    bulk,
    daemons_page,
    groups_page,
    job_actions,
    job_page,
    limits_page,
    lists,
    once,
    overview,
    problem_page,
    rendering,
    schedules_page,
    search,
    sign_in,
    tenants_page,
)
from queued.web.problems import EXPECTED_ERRORS, problem_of
from queued.web.services import Services

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(services: Services) -> ASGIApp:
    app = FastAPI(
        title="queued",
        version=version("queued"),
        docs_url=None,  # both would load scripts from other hosts
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services = services
    app.include_router(api.router)
    app.include_router(causes.router)
    app.include_router(events.router)
    app.include_router(metrics.router)
    for module in (
        sign_in,
        actions,
        overview,
        lists,
        bulk,
        search,
        groups_page,
        job_actions,
        job_page,
        daemons_page,
        limits_page,
        tenants_page,
        schedules_page,
    ):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=rendering.FOLDER / "static"))
    for kind in (*EXPECTED_ERRORS, Exception):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(once.RecordAnswers, services=services)
    return _SecurityHeaders(app)


async def _answer_error(request: Request, error: Exception) -> Response:
    problem = problem_of(error)
    if problem.status == 405 and request.url.path == api.router.prefix:
        problem = replace(problem, headers={"Allow": "GET, POST"})  # Starlette names only one
    if request.url.path.startswith(("/api", "/metrics", "/healthz", "/openapi.json")):
        body = {"error": problem.error, **problem.details}
        return api.json_response(body, problem.status, problem.headers)
    request.state.error = error  # for once.RecordAnswers
    return await problem_page.show(request, request.app.state.services, error, problem)


class _SecurityHeaders:
    """Adds the headers that restrict scripts, framing and caching in browsers."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": caching})
            await send(message)

        await self._app(scope, receive, send_guarded)
