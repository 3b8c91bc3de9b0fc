"""`enqueue`."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import IO, Any, Unpack

import click

from queued.cli import payloads
from queued.cli.exits import Exit
from queued.cli.options import connect, json_option, parse_duration_option, parse_time
from queued.cli.terminal import counted, print_err, print_json, progress
from queued.cli.unserved import warn_if_unserved
from queued.client import Client, enqueueing, json_text
from queued.errors import CommitUnknown, DatabaseError, InvalidValue, QueuedError, WaitTimeout
from queued.model.job import Job, State
from queued.model.new_job import BatchCheck
from queued.model.options import OPTIONS, Options
from queued.model.values import checked_text, storable
from queued.store.driver.session import drive
from queued.store.queue import bulk

_MAX_RESULT_SHOWN = 200
_MAX_IDS_ON_A_TERMINAL = 20
_INTERRUPTED = "Interrupted, but it may have been stored. See `queued jobs` before you try again."


def _time(_: click.Context, flag: click.Parameter, text: str | None) -> datetime | None:
    return None if text is None else parse_time(text, flag.opts[0])


def _duration(_: click.Context, flag: click.Parameter, text: str | None) -> timedelta | None:
    return None if text is None else parse_duration_option(text, flag.opts[0])


def _duration_or_time(
    context: click.Context, flag: click.Parameter, text: str | None
) -> timedelta | datetime | None:
    is_date = text and re.match("[0-9]{4}-", text.strip())
    return (_time if is_date else _duration)(context, flag, text)


def _ids(_: click.Context, flag: click.Parameter, lists: tuple[str, ...]) -> list[int] | None:
    try:
        return [int(word) for text in lists for word in text.split(",")] or None
    except ValueError:
        raise InvalidValue(f"{flag.opts[0]} takes job ids, as in {flag.opts[0]} 41,42.") from None


def _pairs(_: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs):
        raise InvalidValue(f"{flag.opts[0]} takes KEY=VALUE, as in {flag.opts[0]} request_id=r-17.")
    return dict(pair.split("=", 1) for pair in pairs) or None


# How click reads each type that an option can be parsed as.
_PARSERS: dict[object, dict[str, Any]] = {
    str: {},
    int: {"type": int},
    datetime: {"callback": _time},
    timedelta: {"callback": _duration},
    list[int]: {"callback": _ids, "multiple": True},
    dict[str, str]: {"callback": _pairs, "multiple": True},
}


def _enqueue_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds a flag for each declared option."""
    for name, option in reversed(OPTIONS.items()):
        kind = option.value_type
        parser = _PARSERS[timedelta if kind.sql_type == "interval" else kind.parsed_as]
        command = click.option(
            f"--{name.replace('_', '-')}",
            metavar=kind.metavar,
            help=option.help,
            **({"callback": _duration_or_time} if name == "expires" else parser),
        )(command)
    return command


@click.command()
@click.argument("name")
@click.argument("payload", metavar="[JSON]", required=False)
@click.option(
    "--from", "file", type=click.File("rb"), help="A payload a line (JSON Lines); - is stdin."
)
@_enqueue_options
@click.option("--wait", is_flag=True, help="Wait for the end; exit 1 unless it completed.")
@click.option("--timeout", metavar="DURATION", help="With --wait, give up waiting after this.")
@json_option
def enqueue(
    name: str,
    payload: str | None,
    file: IO[bytes] | None,
    wait: bool,
    timeout: str | None,
    as_json: bool,
    **options: Unpack[Options],
) -> None:
    """NAME is the handler, and JSON its payload, by default {}. It prints each new job's id. If no
    daemon serves NAME, the job is still stored, with a warning. It also stays in the queue if
    --timeout ends the wait.

    A file is streamed, and stored whole or not at all. It is UTF-8, and may have a byte order mark,
    CRLF and blank lines, but no NaN, NUL or duplicate keys. Its ids are printed in order; a
    terminal gets only the count of more than 20.

    --json prints {"id": 7}, or {"ids": [7, 8]} with --from. With --wait it prints the finished job,
    or a list of them.
    """
    if file is not None and payload is not None:
        raise InvalidValue("Give a payload or --from, not both.")
    if timeout is not None and not wait:
        raise InvalidValue("--timeout needs --wait. A job's time limit is its handler's timeout.")
    timeout_s = (
        None if timeout is None else parse_duration_option(timeout, "--timeout").total_seconds()
    )
    ids: Sequence[int]
    if file is None:
        encoded = json_text.encoded("{}" if payload is None else payload)
        client = connect()
        try:
            ids = client.session.perform(enqueueing.submit(client, name, [encoded], options))
        except KeyboardInterrupt:
            raise CommitUnknown(_INTERRUPTED) from None
    else:
        client = connect()
        ids = _enqueue_file(client, name, file, options)

    if ids:
        warn_if_unserved(client, name, options.get("queue"))
    if not as_json:
        if ids and not (len(ids) > _MAX_IDS_ON_A_TERMINAL and sys.stdout.isatty()):
            click.echo("\n".join(map(str, ids)))
    elif not wait:
        print_json({"ids": list(ids)} if file else {"id": ids[0]})
    if wait:
        jobs = _wait(client, ids, timeout_s)
        if as_json:
            print_json([job.to_dict() for job in jobs] if file else jobs[0].to_dict())
        for job in jobs:
            if job.state is not State.COMPLETED or not (file or as_json):
                print_err(_describe_outcome(job))
        if any(job.state is not State.COMPLETED for job in jobs):
            sys.exit(Exit.FAILED)


def _enqueue_file(client: Client, name: str, file: IO[bytes], options: Options) -> Sequence[int]:
    checked_text(name, "name")
    texts, from_job = enqueueing.options_here(client, options)
    size = os.fstat(file.fileno()).st_size or None
    committing = False

    def batches() -> Iterator[list[str]]:
        nonlocal committing
        check = BatchCheck()
        for batch in payloads.batches(file, click.format_filename(file.name), advance):
            check.add(name, batch, texts)
            yield batch
        committing = True

    try:
        with progress("Enqueuing", size) as advance, client.session.connection() as connection:
            submit = bulk.submit_all(name, batches(), texts, from_job)
            ids = drive(submit, connection.run)
    except KeyboardInterrupt:
        if committing:
            raise CommitUnknown(_INTERRUPTED) from None
        raise QueuedError("Interrupted, so nothing was stored.") from None
    if not ids:
        print_err("The file has no payloads, so nothing was enqueued.")
    elif "unique_key" in texts or "debounce_key" in texts:
        kind = "unique" if "unique_key" in texts else "debounce"
        print_err(f"With one {kind} key, all the lines are job {ids[0]}.")
    else:
        print_err(f"Enqueued {counted(len(ids))}.")
    return ids


def _wait(client: Client, ids: Sequence[int], timeout_s: float | None) -> list[Job]:
    began = time.monotonic()
    jobs = []
    with progress("Waiting", len(ids) if len(ids) > 1 else None) as advance:
        for job_id in ids:
            left_s = None if timeout_s is None else max(0, began + timeout_s - time.monotonic())
            try:
                jobs.append(client.wait(job_id, left_s))
            except WaitTimeout as timeout:
                raise WaitTimeout(
                    f"Job {job_id} has not finished in {timeout_s:g} s, and stays in the queue: "
                    f"see `queued show {job_id}`.",
                    timeout.reason,
                ) from None
            except (DatabaseError, KeyboardInterrupt) as error:
                raise QueuedError(
                    f"{str(error) or 'Interrupted.'} Only the wait has ended, and what was "
                    f"enqueued is stored: see `queued show {job_id}`."
                ) from None
            advance(1)
    return jobs


def _describe_outcome(job: Job) -> str:
    words = job.message if job.state is State.COMPLETED else job.last_error or job.message
    if job.state is State.COMPLETED and not words and job.result is not None:
        words = storable(json.dumps(job.result, ensure_ascii=False), _MAX_RESULT_SHOWN)
    ended = "was cancelled" if job.state is State.CANCELLED else job.state
    return f"Job {job.id} {ended}" + (f": {' '.join(words.split())}" if words else ".")
