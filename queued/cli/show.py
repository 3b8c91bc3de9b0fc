"""`show`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import datetime

import click

from queued.cli.jobs import attempts, progress_of
from queued.cli.options import connect, json_option
from queued.cli.terminal import counted, local_time, print_json, print_out, span_ms
from queued.model.job import Attempt, Job, State
from queued.store.reports import output, steps
from queued.store.reports.waiting import WaitCause, awaits_event, visible_waits
from queued.system.printable import first_few

_MAX_VALUE_LENGTH = 2000
_MAX_PARENTS_LISTED = 10
_OUTPUT_LINES = 10
_STEPS_SHOWN = 20
_MAX_STEP_RESULT_LENGTH = 200


@click.command()
@click.argument("job_id", metavar="ID", type=int)
@json_option
def show(job_id: int, as_json: bool) -> None:
    """It shows a workflow's last 20 steps, and cuts a long payload or result. --json has
    everything, with `failed_step`, and these fields in `steps`:

    \b
    number, name  the step's place from 0, and its name
    kind          step, sleep, signal or children
    stored_at     when it was stored
    started_at    when it began; a program's step has none
    ended_at      when it ended; an awaited signal or child has none
    result        what the function returned, or the signal's data
    wake_at       the end of a sleep, or of a signal's timeout
    error         a failure that was handled, or `timeout` for a signal
    children      the ids of the children's latest retries
    child_counts  how many are completed, failed, cancelled, running,
                  pending or no longer kept
    """
    client = connect()
    job = client.get(job_id)
    is_operator = job.history is not None
    waits = client.session.perform(visible_waits(job))
    finished = steps.StepList(0, [])
    if is_operator:
        finished = client.session.perform(steps.read(job_id, None if as_json else _STEPS_SHOWN))
    if as_json:
        children = client.session.perform(steps.child_ids(job_id)) if finished.total else {}
        private = {
            "waits_for": waits,
            "failed_step": finished.failed and finished.failed.name,
            "steps": [_step_as_json(step, children.get(step.name, [])) for step in finished.steps],
        }
        print_json(job.to_dict() | (private if is_operator else {}))
        return
    for label, value in _facts(job, waits, finished.failed):
        if value is not None and value != "":
            print_out(f"{label:<12}{_moment(value) if isinstance(value, datetime) else value}")
    if finished.total:
        _show_steps(finished)
    if job.history and job.omitted_waits:
        print_out()
        print_out(f"The history leaves out {counted(job.omitted_waits, 'earlier wait')}.")
    for attempt in job.history or ():
        _show_attempt(attempt)
    if is_operator and (tail := client.session.perform(output.tail(job_id, _OUTPUT_LINES))):
        print_out()
        whose = "its output" if tail.is_latest else "the output of an earlier attempt"
        print_out(f"The end of {whose} (`queued logs {job_id}` has more):")
        for line in tail.lines:
            print_out(f"    {_cut(line.expandtabs())}")


def _facts(
    job: Job, waits: list[WaitCause], failed: steps.FailedStep | None
) -> Iterator[tuple[str, object]]:
    yield "Job", job.id
    yield "Name", job.name
    yield "State", job.state
    yield "Failed step", failed and failed.name
    yield from (("Waits for", wait.description) for wait in waits)
    yield "Progress", progress_of(job)
    yield "Message", job.message
    yield "Last error", job.last_error
    yield "Attempts", attempts(job)
    yield "Priority", job.priority or None
    yield "Owner", job.owner
    yield "Tenant", job.tenant
    yield "Group", job.group_key
    yield "Unique key", job.unique_key
    yield "Key until", job.unique_until
    yield "Serial key", job.serial_key
    yield "Debounce", job.debounce_key
    yield "Queue", job.queue
    yield "Child of", job.parent_id
    yield "After", job.after and _parents(job.after)
    yield "Run if", None if job.run_if == "all_completed" else job.run_if
    yield "Failure of", job.failure_of
    yield "Meta", json.dumps(job.meta, ensure_ascii=False) if job.meta else None
    yield "Retry of", job.retry_of
    yield "Retried as", job.retried_as
    yield "Created", job.created_at
    yield "Run at", job.run_at if job.run_at != job.created_at and not awaits_event(waits) else None
    yield "Expires", job.expires_at
    yield "Started", job.started_at
    if job.cancel_requested_at:
        what = "Cancelled" if job.state is State.CANCELLED else "Asked to stop"
        yield "Cancel", f"{what} by {job.cancel_requested_by} at {_moment(job.cancel_requested_at)}"
    yield "Finished", job.finished_at
    yield "Payload", _as_json(job.payload)
    yield "Result", None if job.result is None else _as_json(job.result)


def _parents(ids: list[int]) -> str:
    if len(ids) <= _MAX_PARENTS_LISTED:
        return ", ".join(map(str, ids))
    return f"{len(ids):,} jobs, from {min(ids)} to {max(ids)}"


def _step_as_json(step: steps.StoredStep, children: list[int]) -> dict[str, object]:
    return step._asdict() | {
        "result": json.loads(step.result or "null"),
        "children": children,
        "child_counts": step.children.counts if step.children else {},
    }


def _show_steps(finished: steps.StepList) -> None:
    print_out()
    is_cut = finished.total > len(finished.steps)
    print_out(f"The last {_STEPS_SHOWN} of {finished.total:,} steps:" if is_cut else "Steps:")
    for step in finished.steps:
        parts = filter(None, (step.summary(_moment), step.result))
        detail = ": ".join(_cut(part, _MAX_STEP_RESULT_LENGTH) for part in parts)
        if step.children and (ids := step.children.first(steps.MAX_CHILDREN_NAMED)):
            jobs = "job" if step.children.total == 1 else "jobs"
            detail += f" ({jobs} {first_few(ids, len(ids), step.children.total)})"
        print_out(f"    {local_time(step.stored_at)}  {step.name}: {detail}")


def _show_attempt(attempt: Attempt) -> None:
    took = "" if attempt.duration_ms is None else f" after {span_ms(attempt.duration_ms)}"
    print_out()
    print_out(
        f"Attempt {attempt.attempt}, started {_moment(attempt.started_at)} on {attempt.host}: "
        f"{attempt.outcome}{took}"
    )
    diagnostics = attempt.diagnostics or ""
    error = None if attempt.error and attempt.error in diagnostics else attempt.error
    for text in filter(None, dict.fromkeys((attempt.message, error, diagnostics))):
        for line in text.rstrip().split("\n"):
            print_out(f"    {line.expandtabs()}")


def _moment(moment: datetime) -> str:
    return f"{local_time(moment)} {moment.astimezone():%Z}"


def _as_json(value: object) -> str:
    return _cut(json.dumps(value, ensure_ascii=False))


def _cut(text: str, length: int = _MAX_VALUE_LENGTH) -> str:
    extra = len(text) - length
    return f"{text[:length]}... ({extra:,} more characters)" if extra > 0 else text
