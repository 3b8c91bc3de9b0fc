"""`jobs`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import click

from queued.cli.filters import FilterFlags, filter_options, selected
from queued.cli.options import connect, json_option
from queued.cli.terminal import local_time, print_err, print_json, print_out, table
from queued.client.calls import MAX_LIMIT
from queued.errors import InvalidValue
from queued.model.job import Job, State
from queued.store.queue import bulk, job_errors
from queued.store.queue.jobs import find
from queued.store.queue.selection import Selection
from queued.store.reports import failures

_MAX_DETAIL_LENGTH = 200


@click.command()
@filter_options
@click.option("--limit", type=click.IntRange(1, MAX_LIMIT), default=50, help="By default 50.")
@click.option("--by-error", is_flag=True, help="Group failed jobs by their cause.")
@click.option("--errors", is_flag=True, help="List the distinct errors, as of one --cause.")
@json_option
def jobs(
    limit: int, by_error: bool, errors: bool, as_json: bool, **filters: Unpack[FilterFlags]
) -> None:
    """Every filter that is given must hold.

    --by-error shows the largest cause first, with its id and its newest job and error. --errors
    lists the errors of failed jobs that were not retried, or of those in another --state. Each has
    a count, and a longer id that --cause also takes. If there are more than --limit, errors that
    differ only in numbers and ids are listed as one.
    """
    selection = selected(**filters)
    if by_error and errors:
        raise InvalidValue("Give either --by-error or --errors.")
    if errors:
        _errors(selection, limit, as_json)
        return
    if by_error:
        _by_error(selection, limit, as_json)
        return
    found = connect().session.perform(find(selection, limit, diagnostics=True))
    if as_json:
        print_json([job.to_dict() for job in found])
    elif not found:
        print_out("There are no jobs." if selection == Selection() else "No job matches.")
    else:
        click.echo(job_table(found))
        if len(found) == limit:
            print_err(f"These are the newest {limit:,}; --limit shows more.")


def job_table(found: Sequence[Job]) -> str:
    rows = [
        (job.id, job.name, job.state, attempts(job), local_time(job.created_at), _detail(job))
        for job in found
    ]
    return table(("ID", "NAME", "STATE", "ATTEMPTS", "CREATED", "DETAIL"), rows, right={"ID"})


def attempts(job: Job) -> str:
    return f"{job.attempts}/{job.max_attempts}" if job.max_attempts else str(job.attempts)


def progress_of(job: Job) -> str:
    percent = None if job.percent is None else f"{int(job.percent)}%"
    return " ".join(filter(None, (job.phase, percent)))


def _detail(job: Job) -> str:
    if job.state in (State.RUNNING, State.CANCEL_REQUESTED):
        return progress_of(job)[:_MAX_DETAIL_LENGTH]
    words = (job.state is State.FAILED and job.last_error) or job.message or ""
    if job.state is State.PENDING:  # A suspended job keeps its progress.
        words = ": ".join(filter(None, (progress_of(job), words)))
    retried = f"(retried as {job.retried_as}) " if job.retried_as else ""
    return retried + words[:_MAX_DETAIL_LENGTH]


def _error(row: failures.FailureGroup | job_errors.DistinctError) -> str | None:
    return f"{row.error} (from {row.chained_error})" if row.chained_error else row.error


def error_table(errors: Sequence[job_errors.DistinctError]) -> str:
    rows = [(f"{e.count:,}", e.cause, e.name, e.example_id, _error(e)) for e in errors]
    return table(("JOBS", "CAUSE", "NAME", "EXAMPLE", "ERROR"), rows, right={"JOBS", "EXAMPLE"})


def _errors(selection: Selection, limit: int, as_json: bool) -> None:
    selection = replace(selection, state=selection.state or State.FAILED, retried=False)
    perform = connect().session.perform
    errors = perform(job_errors.distinct_errors(perform(bulk.matching(selection)), limit))
    if as_json:
        print_json(errors)
    elif not errors:
        print_out("No job that matches has an error.")
    else:
        click.echo(error_table(errors))
        if len(errors) == limit:
            print_err(f"These are the commonest {limit:,}; --limit shows more.")


def _by_error(selection: Selection, limit: int, as_json: bool) -> None:
    if selection.state not in (None, State.FAILED):
        raise InvalidValue("--by-error groups failed jobs, so it takes no other --state.")
    groups = connect().session.perform(failures.by_error(selection, limit))
    if as_json:
        print_json(groups)
    elif not groups:
        print_out("No failed job matches.")
    else:
        headings = ("JOBS", "UNRETRIED", "CAUSE", "NAME", "LAST SEEN", "EXAMPLE", "ERROR")
        rows = [
            (
                f"{g.count:,}",
                f"{g.unretried:,}",
                g.cause,
                g.name,
                local_time(g.last_at),
                g.example_id,
                _error(g),
            )
            for g in groups
        ]
        click.echo(table(headings, rows, right={"JOBS", "UNRETRIED", "EXAMPLE"}))
        if len(groups) == limit:
            print_err(f"These are the largest {limit:,} groups; --limit shows more.")
