"""Rolls back the transactions that a job has left open, so that no other job continues them."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import event, inspect
from sqlalchemy.engine import Connection, Engine
from sqlalchemy.orm import Session, SessionTransaction
from sqlalchemy.util import greenlet_spawn

from queued.integrations import Attempt, logging_errors
from queued.integrations.transactions import Transaction, Transactions, is_write
from queued.model.calling_job import RunningStep, current_step

LIBRARY = "SQLAlchemy"
_transactions = Transactions(LIBRARY, lambda holder: holder.in_transaction())
_changes_before: WeakKeyDictionary[RunningStep, set[object]] = WeakKeyDictionary()
# A step's query may flush what the handler changed before it. Those writes are not the step's.
_flushing_earlier: WeakSet[RunningStep] = WeakSet()


def is_set_up() -> bool:
    return True


def middleware(attempt: Attempt) -> Any:
    return _around_async_job(attempt) if attempt.is_async else _around_sync_job(attempt)


def begin_step(step: RunningStep) -> None:
    _changes_before[step] = _unflushed_near(step)


def has_open_writes(step: RunningStep) -> bool:
    return _transactions.has_writes_of(step) or _are_new(_unflushed_near(step), step)


def _are_new(changes: set[object], step: RunningStep) -> bool:
    return not changes <= _changes_before.get(step, set())


def _unflushed_near(step: RunningStep) -> set[object]:
    sessions = [each for each in _transactions.within_reach_of(step) if isinstance(each, Session)]
    return {change for session in sessions for change in _unflushed(session)}


def _unflushed(session: Session) -> Iterator[object]:
    """A value for each change that the session has not sent. It loads nothing."""
    yield from (("new", inspect(each)) for each in session.new)
    yield from (("deleted", inspect(each)) for each in session.deleted)
    for state in map(inspect, session.dirty):
        for attribute in state.attrs:
            if (history := attribute.history).has_changes():
                yield state, attribute.key, *map(id, history.added), len(history.deleted)


@contextmanager
def _around_sync_job(attempt: Attempt) -> Iterator[None]:
    _roll_back_blocking(_transactions.due_before(attempt))
    try:
        yield
    finally:
        _roll_back_blocking(_due_after(attempt))


@asynccontextmanager
async def _around_async_job(attempt: Attempt) -> AsyncIterator[None]:
    await _roll_back_on_loop(_transactions.due_before(attempt))
    try:
        yield
    finally:
        await _roll_back_on_loop(_due_after(attempt))
    _transactions.check_writes_kept(attempt)


def _due_after(attempt: Attempt) -> dict[Any, Transaction]:
    used = _transactions.used_by(attempt.job)
    sessions = {each: used[each] for each in used if isinstance(each, Session)}
    for session in sessions:
        with logging_errors("look for a SQLAlchemy session's changes"):
            if attempt.completed and (session.deleted or session.dirty):
                _transactions.note_writer(session, attempt.job)
    due = _transactions.due_after(attempt)
    if not attempt.completed:  # Not even a test's session may pass a failed job's rows on.
        due.update({session: each for session, each in sessions.items() if each.belongs_to_test})
    return due


def _roll_back_blocking(due: dict[Any, Transaction]) -> None:
    """A sync job may have run async code, whose connections work only on their own loop."""
    for loop in {each.last_use.loop for each in due.values()}:
        if loop and not loop.is_closed() and not loop.is_running():
            own = {holder: each for holder, each in due.items() if each.last_use.loop is loop}
            loop.run_until_complete(_roll_back_on_loop(own))
    _roll_back(due)


async def _roll_back_on_loop(due: dict[Any, Transaction]) -> None:
    if due and "sqlalchemy.ext.asyncio" in sys.modules:  # Its drivers work only in a greenlet.
        await greenlet_spawn(_roll_back, due)
    else:
        _roll_back(due)


def _roll_back(due: dict[Any, Transaction]) -> None:
    # Sessions come first, because each ends the transactions of its own connections.
    for each in sorted(due, key=lambda each: not isinstance(each, Session)):
        with logging_errors("roll back a SQLAlchemy transaction"):
            if each.in_transaction():
                each.rollback()


def _on_session_begin(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is None:
        _transactions.note_begin(session)


def _on_session_connect(session: Session, _: object, connection: Connection) -> None:
    _transactions.note_part(connection, of=session)


def _on_session_write(session: Session, *_: object) -> None:
    _transactions.note_use(session, writes=True)


def _on_statement(connection: Connection, _: object, statement: str, *__: object) -> None:
    autocommits = getattr(connection.connection.dbapi_connection, "autocommit", None) is True
    _transactions.note_use(connection, writes := not autocommits and is_write(statement))
    if writes and (step := current_step.get()) and step not in _flushing_earlier:
        _transactions.note_step_write(connection)


def _before_flush(session: Session, *_: object) -> None:
    if (step := current_step.get()) and not _are_new(set(_unflushed(session)), step):
        _flushing_earlier.add(step)


def _after_flush(*_: object) -> None:
    if step := current_step.get():
        _flushing_earlier.discard(step)


event.listen(Session, "after_transaction_create", _on_session_begin)
event.listen(Session, "after_begin", _on_session_connect)
event.listen(Session, "transient_to_pending", _on_session_write)
event.listen(Session, "do_orm_execute", lambda state: _transactions.note_use(state.session))
event.listen(Session, "before_flush", _before_flush)
event.listen(Session, "after_flush", _after_flush)
event.listen(Session, "after_soft_rollback", _after_flush)
event.listen(Engine, "begin", _transactions.note_begin)
event.listen(Engine, "before_cursor_execute", _on_statement)
