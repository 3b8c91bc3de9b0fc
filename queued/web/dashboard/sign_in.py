"""Dashboard sign-in, and protection against cross-site requests."""

from __future__ import annotations

import hmac
import secrets
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from queued.store.admin import tokens
from queued.web.access import bearer_token
from queued.web.dashboard.once import refuse_repeat
from queued.web.dashboard.rendering import address, came_from, is_own_address, link, render
from queued.web.limits import read_body
from queued.web.services import Services, Shared

router = APIRouter()


@dataclass(frozen=True)
class Operator:
    name: str
    form_key: str  # the CSRF token; empty with a bearer token, which needs none


def _cookie_name(request: Request) -> str:
    """Browsers share cookies among a host's ports, where several queues may be tunnelled."""
    return f"queued_{request.url.port or 0}"


def _cookie(request: Request) -> tuple[str, str]:
    """The browser's sign-in key, and the secret that its form key is made from."""
    key, _, form_secret = request.cookies.get(_cookie_name(request), "").partition(".")
    return key, form_secret or key


async def _operator(request: Request, services: Shared) -> Operator:
    key, form_secret = _cookie(request)
    if key and (token := await services.perform(tokens.signed_in(key))):
        operator = Operator(token.name, hmac.digest(form_secret.encode(), b"form", "sha256").hex())
    elif request.headers.get("authorization", "").lower().startswith("bearer"):
        operator = Operator((await bearer_token(request, services, tokens.Role.OPERATOR)).name, "")
    else:
        raise HTTPException(303, "Sign in first.", {"Location": _login_address(request)})
    request.state.operator = operator
    return operator


def _login_address(request: Request) -> str:
    """Signing in leads on to the page that was wanted, or back to the page of a form."""
    if request.url.path == "/logout":
        return "/login"
    is_action = request.method == "POST"
    wanted = came_from(request) if is_action else address(request)
    return link("/login", next=wanted != "/" and wanted, refused=is_action and "yes")


SignedIn = Annotated[Operator, Depends(_operator)]


async def _fields(request: Request) -> dict[str, str]:
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "That form came from another site.")
    return dict(parse_qsl((await read_body(request, 64 * 1024)).decode(errors="replace")))


async def _own_form(request: Request, operator: SignedIn, services: Shared) -> dict[str, str]:
    fields = await _fields(request)
    if not hmac.compare_digest(fields.pop("form_key", "").encode(), operator.form_key.encode()):
        raise HTTPException(403, "That page was opened in an earlier session. Open it again.")
    if once := fields.pop("once", ""):
        await refuse_repeat(request, services, once, fields)
    return fields


OwnForm = Annotated[dict[str, str], Depends(_own_form)]


def own_path(path: str | None) -> str:
    """The path, or the overview's if it could lead to another site."""
    return path if path and is_own_address(path) else "/"


def go_to(path: str | None) -> Response:
    """Redirects, but never to another site."""
    return RedirectResponse(own_path(path), 303)


@router.get("/login")
async def login_page(
    request: Request, services: Shared, key: str = "", next: str = "", refused: bool = False
) -> Response:
    """`key` is in the link that `queued dev` prints. `refused` says that a form led here."""
    if not key:
        problem = None
        if refused:
            problem = "Your session had ended, so nothing was done. Sign in, and then try again."
        elif (earlier := _cookie(request)[0]) and not await services.perform(
            tokens.signed_in(earlier)
        ):
            problem = "Your session has ended."
        return render(request, "login.html", next=next, problem=problem)
    if await services.perform(tokens.signed_in(key)):
        return await _start_session(request, services, key, next)
    return render(request, "login.html", 401, next=next, problem="That link has expired.")


@router.post("/login")
async def login(request: Request, services: Shared) -> Response:
    fields = await _fields(request)
    wanted = fields.get("next", "")
    if key := await services.perform(tokens.sign_in(fields.get("token", "").strip())):
        return await _start_session(request, services, key, wanted)
    problem = "That is not an operator's token, or it was revoked."
    return render(request, "login.html", 401, next=wanted, problem=problem)


async def _start_session(request: Request, services: Services, key: str, wanted: str) -> Response:
    """A browser has one sign-in, so this ends its earlier one. Its open tabs' forms stay valid."""
    earlier, form_secret = _cookie(request)
    if not await services.perform(tokens.signed_in(earlier)):
        form_secret = secrets.token_urlsafe(32)
    elif earlier != key:
        await services.perform(tokens.sign_out(earlier))
    response = go_to(wanted)
    response.set_cookie(
        _cookie_name(request),
        f"{key}.{form_secret}",
        max_age=int(tokens.SIGN_IN_LASTS.total_seconds()),
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="lax",  # so that a link in an alert opens signed in
    )
    return response


@router.post("/logout")
async def logout(request: Request, services: Shared, _: OwnForm) -> Response:
    await services.perform(tokens.sign_out(_cookie(request)[0]))
    response = go_to("/login")
    response.delete_cookie(_cookie_name(request))
    return response
