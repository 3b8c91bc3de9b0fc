"""Errors of the commands that systemd runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from queued.cli.exits import Exit, exit_for
from queued.errors import QueuedError


@contextmanager
def failure_logged_as(event: str) -> Iterator[None]:
    """Logs an error as an event. The journal stores stderr as plain text at level info."""
    supervised = "JOURNAL_STREAM" in os.environ or "NOTIFY_SOCKET" in os.environ
    try:
        yield
    except Exception as error:
        if supervised:
            from queued import logs

            logs.log_fatal_error(event, error)
            if logs.stdout_is_the_journal():
                status = exit_for(error) if isinstance(error, QueuedError) else Exit.FAILED
                raise click.exceptions.Exit(status) from None
        raise
