"""Warns of a handler's name that may be misspelled."""

from __future__ import annotations

from queued.cli.terminal import print_err
from queued.client import Client
from queued.config.files import suggest
from queued.errors import QueuedError
from queued.store.reports import daemons


def warn_if_unserved(client: Client, name: str, queue: str | None = None) -> None:
    """Call it after storing a job or a schedule. It never makes the command fail."""
    try:
        if queue is None:
            served = client.session.perform(daemons.served_names())
        else:
            known = client.session.perform(daemons.daemons())
            served = [name] if daemons.serving(name, queue, known) else []
    except (QueuedError, KeyboardInterrupt):
        return  # For example, this role may not read the daemons.
    if name not in served:
        fix = suggest(name, served, "the job waits until one does.")
        where = f' in the queue "{queue}"' if queue else ""
        print_err(f'Stored, but no daemon serves "{name}"{where}: {fix}')
