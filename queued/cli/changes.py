"""`cancel`, `retry` and `purge`: by id, or by filter after a confirmation."""

from __future__ import annotations

import os
import pwd
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Unpack

import click

from queued.cli.exits import Exit
from queued.cli.filters import F, FilterFlags, filter_options, selected
from queued.cli.jobs import error_table
from queued.cli.options import connect, json_option, parse_duration_option
from queued.cli.terminal import counted, print_err, print_json, print_out, progress
from queued.errors import InvalidValue, JobNotFound, QueuedError, WrongState
from queued.model.job import State
from queued.model.options import MAX_ID, checked_priority
from queued.model.values import checked_text
from queued.store.driver.session import Session
from queued.store.queue import bulk, job_errors, retries
from queued.store.queue.jobs import state_of
from queued.store.queue.selection import Selection
from queued.store.reports import relatives
from queued.store.reports.steps import counted_children

_MAX_PROBLEMS_SHOWN = 10


def _target_options(command: F) -> F:
    command = json_option(command)
    command = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")(command)
    ids = click.argument("ids", metavar="[ID]...", nargs=-1, type=click.IntRange(1, MAX_ID))
    return ids(filter_options(command))


@click.command()
@_target_options
@click.option("--force", is_flag=True, help="Kill running jobs, wherever they have got to.")
@click.option("--by", metavar="WHO", help="Recorded on the job; by default your user name.")
def cancel(
    ids: tuple[int, ...],
    yes: bool,
    as_json: bool,
    force: bool,
    by: str | None,
    **filters: Unpack[FilterFlags],
) -> None:
    """Their children are cancelled too. A running job stops at a safe point, and undoes nothing.

    Children and their children are counted separately, as `children` with --json.
    """
    by = _user_name() if by is None else checked_text(by, "--by")
    selection = _selection(ids, filters, "cancelled", lambda state: not state.final)
    still = replace(selection, final=False)
    session = connect().session
    verb = "Kill or cancel" if force else "Cancel"
    targets = _named(session, ids) if ids else _confirmed(session, still, verb, yes)
    if force:
        _name_neighbours(session, ids)
    targets = session.perform(bulk.in_cancel_order(targets, still))
    reached: set[int] = set()
    for batch in _batches(targets, "Cancelling"):
        reached.update(session.perform(bulk.cancel(batch, still, by, force=force)))
    done = sum(job_id in reached for job_id in targets)
    children = len(reached) - done

    states = {job_id: session.perform(state_of(job_id, None)) for job_id in ids}
    too_late = {i: state for i, state in states.items() if state in (State.COMPLETED, State.FAILED)}
    if as_json:
        print_json({"matched": len(targets), "cancelled": done, "children": children})
    elif not ids:
        print_out(f"Cancelled {counted(done)}. Any that are running have only been told to stop.")
    else:
        for job_id, state in states.items():
            if state is State.CANCEL_REQUESTED:
                how = "is being killed" if force else "has been asked to stop"
                print_out(f"Job {job_id} is running, and {how}.")
            elif state is State.CANCELLED:
                print_out(f"Job {job_id} is cancelled.")
    if children and not as_json:
        how = "are being killed" if force else "have only been told to stop"
        print_out(f"That also cancelled {counted_children(children)}. Any that are running {how}.")
    _fail_for([f"Job {job_id} has already {state}." for job_id, state in too_late.items()])


@click.command()
@_target_options
@click.option("--priority", type=int, metavar="N", help="By default each job keeps its own.")
@click.option("--spread", metavar="DURATION", help="Start them evenly over this time, as 1h.")
@click.option("--fresh", is_flag=True, help="Run their finished steps again too.")
def retry(
    ids: tuple[int, ...],
    yes: bool,
    as_json: bool,
    priority: int | None,
    spread: str | None,
    fresh: bool,
    **filters: Unpack[FilterFlags],
) -> None:
    """Each becomes a new job, once. Filters choose failed jobs, unless --state says cancelled.

    Given ids, it prints the new ids, and the same ones if it is repeated. A new job keeps the
    finished steps. Dependants that were cancelled because of a job are retried too, and wait for
    its retry. Jobs are retried in id order. One may be merged into a job that has its unique or
    debounce key, and the report counts those.
    """
    if priority is not None:
        checked_priority(priority)
    spread_s = 0 if spread is None else parse_duration_option(spread, "--spread").total_seconds()
    selection = _selection(ids, filters, "retried", (State.FAILED, State.CANCELLED).__contains__)
    selection = replace(selection, state=selection.state or State.FAILED, retried=False)
    session = connect().session
    targets = _named(session, ids) if ids else _confirmed(session, selection, "Retry", yes)
    answers: list[retries.Retried] = []
    for batch in _batches(targets, "Retrying"):
        places = range(len(answers), len(answers) + len(batch))
        delays_s = [spread_s * place / len(targets) for place in places]
        answers += session.perform(retries.retry_many(batch, priority, delays_s, fresh=fresh))

    retried = [answer for answer in answers if answer.retried_as]
    merged = [answer for answer in retried if answer.merged]
    if as_json:
        counts = {"matched": len(targets), "retried": len(retried), "merged": len(merged)}
        print_json(counts | {"jobs": answers})
    elif not ids:
        print_out(f"Retried {counted(len(retried))}.")
        if merged:
            verb = "was" if len(merged) == 1 else "were"
            print_out(
                f"Of those, {len(merged):,} {verb} merged into another job with the same key."
            )
    else:
        for answer in retried:
            print_out(str(answer.retried_as))
        for answer in merged:
            print_err(f"Job {answer.id} was merged into job {answer.retried_as} by its key.")
    _fail_for([answer.problem for answer in answers if answer.problem])


@click.command()
@_target_options
def purge(ids: tuple[int, ...], yes: bool, as_json: bool, **filters: Unpack[FilterFlags]) -> None:
    """This cannot be undone. A job that an unfinished one depends on through `after` is kept. Keys
    that the deleted jobs held with --unique-for become free.
    """
    selection = _selection(ids, filters, "purged", lambda state: state.final)
    session = connect().session
    if ids:
        targets = _named(session, ids)
        for job_id in session.perform(bulk.matching(Selection(ids=ids, final=False))):
            raise WrongState(f"Job {job_id} has not finished, so nothing was purged: cancel it.")
    else:
        targets = _confirmed(session, replace(selection, final=True), "Delete", yes)
    done = sum(session.perform(bulk.purge(batch)) for batch in _batches(targets, "Purging"))
    if as_json:
        print_json({"matched": len(targets), "purged": done})
    else:
        print_out(f"Purged {counted(done)}.")
    if done < len(targets):
        print_err(f"Left {counted(len(targets) - done)} that live jobs come after or others hold.")
        sys.exit(Exit.FAILED if ids else Exit.DONE)


def _selection(
    ids: Sequence[int], filters: FilterFlags, done: str, allows: Callable[[State], bool]
) -> Selection:
    selection = selected(**filters)
    if bool(ids) == (selection != Selection()):
        raise InvalidValue("Give either job ids or filters, such as --state or --name.")
    if selection.state and not allows(selection.state):
        allowed = ", ".join(state for state in State if allows(state))
        raise InvalidValue(f"A {selection.state} job cannot be {done}. --state takes: {allowed}.")
    return selection


def _named(session: Session, ids: Sequence[int]) -> Sequence[int]:
    found = session.perform(bulk.matching(Selection(ids=ids)))
    if missing := set(ids).difference(found):
        raise JobNotFound(f"There is no job {min(missing)}, so nothing was changed.")
    return found


def _confirmed(session: Session, selection: Selection, verb: str, yes: bool) -> Sequence[int]:
    """Returns the jobs that the user confirmed, without any that matched only afterwards."""
    found = session.perform(bulk.matching(selection))
    if found and not yes:
        _show_errors(session, found)
        question = f"{verb} {counted(len(found))}?"
        try:
            agreed = click.confirm(question, err=True)
        except click.Abort:
            raise QueuedError("\nNothing was changed. To go ahead unasked, add --yes.") from None
        if not agreed:
            raise QueuedError("Nothing was changed.")
    return found


def _name_neighbours(session: Session, ids: Sequence[int]) -> None:
    held = {each for job_id in ids for each in session.perform(relatives.neighbour_ids(job_id))}
    if others := sorted(held.difference(ids)):
        shown = ", ".join(map(str, others[:_MAX_PROBLEMS_SHOWN]))
        print_err(
            f"If the job is async, this may interrupt {counted(len(others))} of the same daemon and"
            f" queue: {shown}{' and others' if len(others) > _MAX_PROBLEMS_SHOWN else ''}."
            " Those keep their attempts, unless they run at most once."
        )


def _show_errors(session: Session, ids: Sequence[int]) -> None:
    errors = session.perform(job_errors.distinct_errors(ids, _MAX_PROBLEMS_SHOWN))
    if errors:
        click.echo(error_table(errors), err=True)
        if others := len(ids) - sum(each.count for each in errors):
            print_err(f"And {counted(others)} with another error, or with none.")
        if others or len(errors) > 1:
            print_err("To choose one error, give its id as --cause.")


def _batches(ids: Sequence[int], doing: str) -> Iterator[Sequence[int]]:
    if len(ids) <= bulk.BATCH:
        yield ids
        return
    done = 0
    try:
        with progress(doing, len(ids)) as advance:
            while batch := ids[done : done + bulk.BATCH]:
                yield batch
                advance(len(batch))
                done += len(batch)
    finally:
        if done < len(ids):
            print_err(
                f"At least {done:,} of {counted(len(ids))} are done. Run it again for the rest."
            )


def _fail_for(problems: list[str]) -> None:
    if problems:
        more = len(problems) - _MAX_PROBLEMS_SHOWN
        rest = [f"And {more:,} more."] if more > 0 else []
        raise WrongState("\n".join(problems[:_MAX_PROBLEMS_SHOWN] + rest))


def _user_name() -> str | None:
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return None  # the database records its own role
