"""The dashboard that runs beside `queued dev`."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from queued import web
from queued.client import Client
from queued.config.locate import Database
from queued.errors import QueuedError
from queued.store.admin import tokens

_TOKEN_NAME = "queued-dev"


@contextmanager
def dashboard(database: Database) -> Iterator[Callable[[], str]]:
    """Starts the dashboard, and yields a function that reports its address.

    Call that function once the schema exists. Enter this context before the supervisor starts,
    because the supervisor kills any new child process that it does not know.
    """
    note = ""
    try:
        web.require_extra()
        try:
            listener = web.listen(web.DEFAULT_BIND)
        except QueuedError as taken:
            note = f"{taken} The dashboard has taken another port.\n"
            listener = web.listen("127.0.0.1:0")
    except QueuedError as error:
        note, listener = f"There is no dashboard. {error}", None
    if listener is None:
        yield lambda: note
        return
    with listener:
        url = web.url_of(listener)
        arguments = (str(listener.fileno()), database.schema, str(os.getpid()))
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "queued.web", *arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # it stays up while the daemon finishes after a Ctrl-C
        )
    try:
        yield lambda: note + _sign_in_message(url, database)
    finally:
        server.terminate()
        server.wait()


def _sign_in_message(url: str, database: Database) -> str:
    try:
        with Client(database.dsn, schema=database.schema) as client:
            perform = client.session.perform
            perform(tokens.revoke(_TOKEN_NAME))
            secret = perform(tokens.create(_TOKEN_NAME, tokens.Role.OPERATOR))
            return f"Dashboard: {url}/login?key={perform(tokens.sign_in(secret))}"
    except QueuedError as error:  # no reason to stop the daemon
        return f"The dashboard is at {url}, but no link to sign in could be made. {error}"
