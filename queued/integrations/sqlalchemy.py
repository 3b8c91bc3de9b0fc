"""Rolls back what a job that did not complete has left open, so that no other job commits it."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import event
from sqlalchemy.engine import Engine
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import greenlet_spawn

from queued.integrations import Attempt, logging_errors

# An async job is its own user. Sync jobs count as one user, their thread, because a job also
# continues a transaction that an earlier job has left open.
_current_user: ContextVar[object] = ContextVar("queued_sqlalchemy_user", default=None)
_last_users: WeakKeyDictionary[Any, object] = WeakKeyDictionary()  # by session or connection


def is_set_up() -> bool:
    return True


def middleware(attempt: Attempt) -> Any:
    return _around_async_job(attempt) if attempt.is_async else _around_sync_job(attempt)


@contextmanager
def _around_sync_job(attempt: Attempt) -> Iterator[None]:
    _current_user.set(user := threading.current_thread())
    try:
        yield
    finally:
        if not attempt.completed:
            _roll_back(_used_by(user, attempt))


@asynccontextmanager
async def _around_async_job(attempt: Attempt) -> AsyncIterator[None]:
    _current_user.set(user := object())
    try:
        yield
    finally:
        if not attempt.completed:
            if "sqlalchemy.ext.asyncio" in sys.modules:  # Its drivers work only in a greenlet.
                await greenlet_spawn(_roll_back, _used_by(user, attempt))
            else:
                _roll_back(_used_by(user, attempt))


def _used_by(user: object, attempt: Attempt) -> list[Any]:
    refs = _last_users.keyrefs()  # A copy, because other threads add to it.
    used = [each for ref in refs if (each := ref()) and _last_users.get(each) is user]
    return used + _unobserved_sessions(attempt.is_async) if attempt.late_ns else used


def _unobserved_sessions(is_async: bool) -> list[Any]:
    """Finds the sessions of a job that imported SQLAlchemy itself, before we could listen.

    An async job has neighbours, so only the sessions of its own scope are known to be its own.
    """
    objects = gc.get_objects()
    if not is_async:
        return [each for each in objects if issubclass(type(each), Session)]
    extension = sys.modules.get("sqlalchemy.ext.asyncio")
    kinds = (scoped_session, extension.async_scoped_session if extension else scoped_session)
    sessions = [each() for each in objects if issubclass(type(each), kinds) and each.registry.has()]
    return [getattr(session, "sync_session", session) for session in sessions]


def _roll_back(used: list[Any]) -> None:
    # Sessions come first, because each ends the transactions of its own connections.
    for each in sorted(used, key=lambda each: not isinstance(each, Session)):
        with logging_errors("roll back a SQLAlchemy transaction"):
            if each.in_transaction():
                each.rollback()


def _record_use(used: object, *_: object) -> None:
    _last_users[used] = _current_user.get()


for _name in ("after_transaction_create", "after_attach", "before_flush"):
    event.listen(Session, _name, _record_use)
event.listen(Session, "do_orm_execute", lambda state: _record_use(state.session))
event.listen(Engine, "begin", _record_use)
