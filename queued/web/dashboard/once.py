"""Makes every form act once. A repeat gets the redirect that the first request got.

Each rendering of a page gives its forms a random field, `once`. Two requests are the same if they
agree in that, in their address and in all other fields. A form has acted if its route redirects.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from queued.errors import CommitUnknown, QueuedError
from queued.logs import log
from queued.store.admin import sent_forms
from queued.web.dashboard.rendering import address
from queued.web.services import Services


async def refuse_repeat(
    request: Request, services: Services, once: str, fields: Mapping[str, str]
) -> None:
    """Returns only if this request is the one that acts."""
    form = json.dumps([once, address(request), fields], sort_keys=True)
    sending = sent_forms.Sending(hashlib.sha256(form.encode()).digest())
    if location := await services.perform(sent_forms.begin(sending)):
        raise HTTPException(303, "That form has been sent already.", {"Location": location})
    request.state.sending = sending


class RecordAnswers:
    """Middleware that stores a form's answer before the browser gets it."""

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_recorded(message: Message) -> None:
            if message["type"] == "http.response.start":
                await self._record(scope, Headers(raw=message["headers"]).get("location"))
            await send(message)

        try:
            await self._app(scope, receive, send_recorded)
        except Exception:
            await self._record(scope, None)
            raise

    async def _record(self, scope: Scope, location: str | None) -> None:
        state = scope.get("state", {})
        if not (sending := state.pop("sending", None)):
            return
        if location or isinstance(state.get("error"), CommitUnknown):
            operation = sent_forms.finish(sending, location)
        else:
            operation = sent_forms.forget(sending)
        try:
            await self._services.perform(operation)
        except QueuedError as error:  # A repeat will be told that the form may have acted.
            log.warning("web.unavailable", error=str(error))
