"""`signal`."""

from __future__ import annotations

import json
from contextlib import suppress

import click

from queued.cli.options import connect, json_option
from queued.cli.terminal import print_err, print_json, print_out
from queued.client.json_text import encoded
from queued.errors import QueuedError
from queued.store.reports.waiting import Reason, visible_waits


@click.command()
@click.argument("job_id", metavar="ID", type=int)
@click.argument("name")
@click.argument("data", metavar="[JSON]", default="null")
@json_option
def signal(job_id: int, name: str, data: str, as_json: bool) -> None:
    """The job need not wait for it yet. Only the first signal of a name counts.

    JSON is its data, by default null. A later signal is ignored, with exit status 0, and --json
    prints {"first": false} for it. The command fails if the job has completed or was cancelled.
    """
    value = json.loads(encoded(data, "data"))
    client = connect()
    is_first = client.signal(job_id, name, value)
    if as_json:
        print_json({"first": is_first})
    elif is_first:
        print_out(f'Sent the signal "{name}" to job {job_id}.')
    else:
        print_out(f'Job {job_id} already has the signal "{name}", so this one was ignored.')
    # The job may want this signal later, but a misspelled name would leave it waiting unnoticed.
    with suppress(QueuedError):  # The signal is stored, so the command has succeeded.
        for wait in client.session.perform(visible_waits(client.get(job_id))):
            if wait.reason is Reason.SIGNAL and f'"{name}"' not in wait.description:
                print_err(f"The job waits for {wait.description}.")
