"""`queued serve`: the HTTP API, the dashboard and the metrics.

This file imports none of the `web` extra, so that commands can ask whether it is installed.
"""

from __future__ import annotations

import socket
from importlib.util import find_spec

from queued.errors import InvalidValue, QueuedError

DEFAULT_BIND = "127.0.0.1:8470"


def require_extra() -> None:
    if not all(map(find_spec, ("fastapi", "jinja2", "prometheus_client", "uvicorn"))):
        raise QueuedError(
            "The API and the dashboard need the extra `web`: in queued's source folder, run "
            "`pip install '.[web]'`."
        )


def listen(bind: str) -> socket.socket:
    host, _, port = bind.rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise InvalidValue(f"--bind takes HOST:PORT, such as {DEFAULT_BIND} or [::1]:8470.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
    except (OSError, TypeError) as error:  # the latter is raised for an invalid host name
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise QueuedError(f"Cannot listen on {bind}: {reason}.") from None
    # Connections inherit it. Without it, each answer's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
