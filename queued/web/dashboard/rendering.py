"""The templates, which escape all values, and their formatting filters."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from queued.model.units import format_seconds
from queued.system.printable import without_terminal_codes
from queued.web.dashboard.scope import Scope

FOLDER = Path(__file__).parent
_MAX_CHARACTERS_SHOWN = 50_000


def _relative(moment: datetime) -> str:
    seconds = round((moment - datetime.now(UTC)).total_seconds())
    if seconds == 0:
        return "now"
    return f"in {format_seconds(seconds)}" if seconds > 0 else f"{format_seconds(-seconds)} ago"


def _utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _pretty(value: object) -> str:
    text = ""
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(value):
        text += piece
        if len(text) > _MAX_CHARACTERS_SHOWN:
            return f"{text[:_MAX_CHARACTERS_SHOWN]}\n[cut here: `queued show --json` has it all]"
    return text


def link(path: str, **parameters: object) -> str:
    query = urlencode({key: value for key, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


_templates = Environment(
    loader=FileSystemLoader(FOLDER / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {"link": link, "Scope": Scope, "utc": _utc}
_templates.filters |= {
    "span": format_seconds,
    "relative": _relative,
    "pretty": _pretty,
    "plain": without_terminal_codes,
    "number": lambda number: f"{number:,.0f}",
    "utc": _utc,
}


def render(
    request: Request,
    template: str,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    /,
    **values: object,
) -> HTMLResponse:
    operator = getattr(request.state, "operator", None)
    page = _templates.get_template(template).render(
        operator=operator,
        path=request.url.path,
        here=address(request),
        once=secrets.token_urlsafe(16),
        **values,
    )
    return HTMLResponse(page, status, headers)


def is_own_address(path: str) -> bool:
    """Whether a browser would stay on this site."""
    return bool(re.fullmatch(r"/(?![/\\])[!-~]*", path))


def came_from(request: Request) -> str | None:
    """The address of the dashboard's page whose link or form made this request."""
    _, _, referrer = request.headers.get("referer", "").partition("://")
    path = referrer.removeprefix(request.url.netloc)
    return path if is_own_address(path) and path != address(request) else None


def address(request: Request) -> str:
    return f"{request.url.path}?{request.url.query}".removesuffix("?")
