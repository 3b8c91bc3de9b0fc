"""`signal`."""

from __future__ import annotations

import json

import click

from queued.cli.options import connect, json_option
from queued.cli.terminal import print_json, print_out
from queued.client.json_text import encoded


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
    is_first = connect().signal(job_id, name, value)
    if as_json:
        print_json({"first": is_first})
    elif is_first:
        print_out(f'Sent the signal "{name}" to job {job_id}.')
    else:
        print_out(f'Job {job_id} already has the signal "{name}", so this one was ignored.')
