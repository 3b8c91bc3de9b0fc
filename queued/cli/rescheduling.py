"""`reschedule`."""

from __future__ import annotations

from datetime import timedelta

import click

from queued.cli.options import connect, json_option, parse_duration_option, parse_time
from queued.cli.terminal import local_time, print_json, print_out
from queued.errors import InvalidValue


@click.command()
@click.argument("job_id", metavar="ID", type=int)
@click.option("--now", is_flag=True, help="Make it due now.")
@click.option("--delay", metavar="DURATION", help="Make it due this long from now, as 10m.")
@click.option("--run-at", metavar="TIME", help="Make it due then, as 2030-01-31T09:00Z.")
@click.option("--priority", metavar="N", type=int, help="Higher starts first.")
@json_option
def reschedule(
    job_id: int,
    now: bool,
    delay: str | None,
    run_at: str | None,
    priority: int | None,
    as_json: bool,
) -> None:
    """It also moves a backoff or a sleep. Parents, keys, pauses and limits still hold the job."""
    times = now + (delay is not None) + (run_at is not None)
    if times > 1:
        raise InvalidValue("Give only one of --now, --delay and --run-at.")
    if not times and priority is None:
        raise InvalidValue("Give --now, --delay, --run-at or --priority.")
    wait = None if delay is None else parse_duration_option(delay, "--delay")
    job = connect().reschedule(
        job_id,
        delay=timedelta(0) if now else wait,
        run_at=None if run_at is None else parse_time(run_at, "--run-at"),
        priority=priority,
    )
    if as_json:
        print_json(job.to_dict())
        return
    changes = [f"is due at {local_time(job.run_at)}"] if times else []
    changes += [] if priority is None else [f"has the priority {job.priority}"]
    successor = "" if job.id == job_id else f", which has taken over from job {job_id},"
    print_out(f"Job {job.id}{successor} {' and '.join(changes)}.")
