"""`call` and `replay`."""

from __future__ import annotations

import shlex
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

import click

from queued.cli.exits import Exit
from queued.cli.options import connect, json_option, load_config
from queued.cli.terminal import print_err, print_json, print_out, span
from queued.client.json_text import encoded
from queued.config.files import suggest
from queued.config.locate import find_database
from queued.errors import ConfigError, InvalidValue, JobNotFound
from queued.model import lifecycle
from queued.model.outcome import Kind, Outcome
from queued.model.results import json_of, value_of
from queued.protocol.history import Ending, History
from queued.protocol.jobs import HANDLERS_ATTEMPTS, JobList, JobRecord
from queued.protocol.steps import SIGNAL
from queued.store.reports import replay as stored
from queued.supervisor import with_tasks
from queued.supervisor.workers.foreground import run_in_foreground

_UNSTORED_JOB_ID = 0
_pdb_option = click.option("--pdb", is_flag=True, help="Open the debugger if the handler raises.")
_signal_option = click.option(
    "--signal",
    "signals",
    nargs=2,
    multiple=True,
    metavar="NAME JSON",
    help="Give the job this signal.",
)
_child_option = click.option(
    "--child",
    "children",
    nargs=2,
    multiple=True,
    metavar="STEP JSON",
    help="Give a child's result. Repeat it for each child of the step, in order.",
)
_Given = Sequence[tuple[str, str]]


@click.command()
@click.argument("name")
@click.argument("payload", metavar="[JSON]", default="{}")
@_signal_option
@_child_option
@_pdb_option
@json_option
def call(
    name: str, payload: str, signals: _Given, children: _Given, pdb: bool, as_json: bool
) -> None:
    """It makes one attempt, with no time limit, and prints the result. breakpoint() works.

    JSON is the payload, by default {}. The exit status is 1 unless the job completed. --json sends
    the handler's output to stderr, and prints outcome, result, message, retry, delay_s, waits_for,
    error and diagnostics.
    """
    record = JobRecord(_UNSTORED_JOB_ID, name, time.time(), max_attempts=HANDLERS_ATTEMPTS)
    _run(
        JobList.of(record, encoded(payload)),
        _with_given(History(), signals, children),
        pdb,
        as_json,
    )


@click.command()
@click.argument("job_id", metavar="ID", type=int)
@click.option("--fresh", is_flag=True, help="Run its finished steps again too.")
@_signal_option
@_child_option
@_pdb_option
@json_option
def replay(
    job_id: int, fresh: bool, signals: _Given, children: _Given, pdb: bool, as_json: bool
) -> None:
    """It is `call` with the job's payload, meta, steps, signals, and children's and parents'
    results. The job does not change, but whatever the handler itself does is done again.
    """
    client = connect()
    found = client.session.perform(stored.read(client.get(job_id).id))
    history = client.session.perform(stored.history(job_id, fresh=fresh))
    client.close()
    if found is None:
        raise JobNotFound(f"Job {job_id} has just been purged.")
    for parent in found.parents_without_result:
        print_err(f"job.results lacks job {parent}, which has not finished or is no longer kept.")
    if finished := history.steps:
        print_err(f"Finished steps are not run again: it has {len(finished):,}. --fresh runs them.")
    _run(found.jobs, _with_given(history, signals, children), pdb, as_json)


def _with_given(history: History, signals: _Given, children: _Given) -> History:
    data = {name: _json("--signal", name, text) for name, text in signals}
    endings: dict[str, list[Ending]] = {}
    for step, text in children:
        endings.setdefault(step, []).append(Ending("completed", _json("--child", step, text)))
    return history._replace(signals={**history.signals, **data}, endings=endings)


def _json(option: str, name: str, text: str) -> str:
    return encoded(text, f"{option} {name!r:.200}: its value")


def _run(jobs: JobList, history: History, post_mortem: bool, as_json: bool) -> None:
    config, [name] = load_config(), jobs.names
    database = None
    with suppress(ConfigError):  # Only a handler that makes a client of its own needs it.
        database = find_database(config.path)
    if name not in config.handlers:
        config = with_tasks(config, database)
    if name not in config.handlers:
        fix = suggest(name, config.handlers, "add it there.")
        raise InvalidValue(f"{config.path} has no handler or task named {name!r:.200}: {fix}")
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the worker and its debugger.
    stdout = sys.stderr.fileno() if as_json else None
    steps = list(history.steps)
    outcome = run_in_foreground(
        config,
        database,
        jobs,
        history,
        post_mortem=post_mortem,
        stdout=stdout,
        on_step=steps.append,
    )
    if outcome.kind is Kind.CANCELLED:
        outcome = lifecycle.UNREQUESTED_CANCELLATION
    if as_json:
        print_json(_as_json(outcome))
    elif outcome.waits_for:
        _show_suspension(outcome, {step.name: step.kind for step in steps}[outcome.waits_for])
    else:
        _show(outcome)
    if outcome.kind is not Kind.COMPLETED:
        sys.exit(Exit.FAILED)


def _as_json(outcome: Outcome) -> dict[str, object]:
    return {
        "outcome": outcome.kind.value,
        "result": value_of(outcome.result),
        **{key: getattr(outcome, key) for key in ("message", "retry", "delay_s")},
        **{key: getattr(outcome, key) for key in ("waits_for", "error", "diagnostics")},
    }


def _show_suspension(outcome: Outcome, kind: str) -> None:
    name = shlex.quote(str(outcome.waits_for))
    if kind == SIGNAL:
        limit = "" if outcome.delay_s is None else f", for up to {span(outcome.delay_s)}"
        print_err(f"Would wait for the signal {name}{limit}. To go on, add --signal {name} JSON.")
    else:
        print_err(
            f"Would wait for the children of {name}. To go on, add --child {name} JSON for each."
        )


def _show(outcome: Outcome) -> None:
    if outcome.diagnostics and outcome.diagnostics != outcome.error:
        print_err(outcome.diagnostics.rstrip())
    heading = outcome.kind.value.capitalize()
    if outcome.kind is Kind.WAITING:
        heading += f" for {span(outcome.delay_s)}"
    elif outcome.kind is Kind.FAILED:
        heading += " (retryable)" if outcome.retry else " (not retryable)"
    detail = outcome.error or outcome.message
    print_err(f"{heading}: {detail}" if detail else f"{heading}.")
    if outcome.result is not None:
        print_out(json_of(outcome.result))
