"""Access tokens, and the browsers that are signed in with them. Only digests are stored."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from queued.errors import InvalidValue
from queued.model.options import MAX_PRIORITY
from queued.model.values import checked_integer, checked_text
from queued.store.driver.statement import Operation, Statement, execute, number_array

SIGN_IN_LASTS = timedelta(days=7)
STREAM_KEY_LASTS = timedelta(minutes=10)


class Role(StrEnum):
    """What a token may do."""

    APPLICATION = "application"  # its own jobs
    OPERATOR = "operator"  # everything
    METRICS = "metrics"  # /metrics alone


@dataclass(frozen=True, slots=True)
class Token:
    """A token's record, without its secret."""

    id: int
    name: str
    role: Role
    handlers: list[str] | None
    created_at: datetime
    max_priority: int | None  # None means no limit, here and in max_pending
    max_pending: int | None
    signals: list[str]  # the names that an application's token may send

    def may_enqueue(self, name: str) -> bool:
        return self.handlers is None or name in self.handlers

    def may_signal(self, name: str) -> bool:
        return self.role is Role.OPERATOR or name in self.signals

    def capped(self, priority: int) -> int:
        """The priority, or the highest that the token may set if that is lower."""
        return priority if self.max_priority is None else min(priority, self.max_priority)


def create(
    name: str,
    role: Role,
    handlers: Sequence[str] | None = None,
    max_priority: int | None = None,
    max_pending: int | None = None,
    signals: Sequence[str] = (),
) -> Operation[str]:
    """Creates a token and returns its secret, which is not stored.

    The limits are for an application's token, whose `max_priority` is 0 by default. It may
    send only the `signals` that are named, so that a customer cannot approve its own job.
    """
    if not checked_text(name, "name").isprintable():
        raise InvalidValue("A token's name must not hold control characters.", "name")
    if handlers is not None:
        handlers = sorted({checked_text(each, "Each handler's name") for each in handlers})
    signals = sorted({checked_text(each, "Each signal's name") for each in signals})
    if role is Role.APPLICATION:
        max_priority = checked_integer(
            max_priority or 0, "max_priority", -MAX_PRIORITY, MAX_PRIORITY
        )
    if max_pending is not None:
        checked_integer(max_pending, "max_pending", 1, 1_000_000)
    secret = f"queued_{secrets.token_urlsafe(32)}"  # the prefix helps scanners to spot a leak
    # Logical replication copies the tokens but not their sequence.
    yield from execute("""
        select count(nextval(ids)) from pg_get_serial_sequence('queued.token', 'id') ids,
            generate_series(
                coalesce(pg_sequence_last_value(ids), 0) + 1, (select max(id) from queued.token))
        """)
    yield Statement(
        "insert into queued.token"
        " (name, role, handlers, digest, max_priority, max_pending, signals)"
        " values (%(name)s, %(role)s, %(handlers)s::text[], %(digest)s,"
        " %(max_priority)s::integer, %(max_pending)s::integer, %(signals)s::text[])",
        {
            "name": name,
            "role": role.value,
            "handlers": handlers,
            "digest": _digest(secret),
            "max_priority": max_priority,
            "max_pending": max_pending,
            "signals": signals,
        },
        repeatable=False,
    )
    return secret


def list_all() -> Operation[list[Token]]:
    """Lists all tokens."""
    return (yield from _find("true"))


def find_by_secret(secret: str) -> Operation[Token | None]:
    """Finds the token that has this secret."""
    found = yield from _find("digest = %(digest)s", digest=_digest(secret))
    return next(iter(found), None)


def unrevoked(ids: Collection[int]) -> Operation[set[int]]:
    """Returns those of the token ids that still exist."""
    found = yield from _find("id = any(%(ids)s::bigint[])", ids=number_array(ids))
    return {token.id for token in found}


def revoke(name: str, only_id: int | None = None) -> Operation[int]:
    """Deletes a name's tokens and their sign-ins. Returns how many tokens it deleted."""
    rows = yield from execute(
        "delete from queued.token where name = %(name)s and id = coalesce(%(id)s::bigint, id)"
        " returning id",
        name=checked_text(name, "name"),
        id=only_id,
    )
    return len(rows)


def sign_in(secret: str) -> Operation[str | None]:
    """Exchanges an operator's token for an expiring key that is valid only for the dashboard."""
    key = secrets.token_urlsafe(32)
    rows = yield from execute(
        """with expired as (delete from queued.sign_in where expires_at < now())
        insert into queued.sign_in select %(key)s, id, now() + %(lasts)s from queued.token
        where digest = %(digest)s and role = 'operator' returning token_id""",
        key=_digest(key),
        lasts=SIGN_IN_LASTS,
        digest=_digest(secret),
    )
    return key if rows else None


def signed_in(key: str) -> Operation[Token | None]:
    """Finds the token behind a sign-in key that has not expired."""
    found = yield from _find(
        "id = (select token_id from queued.sign_in where digest = %(key)s and expires_at > now())",
        key=_digest(key),
    )
    return next(iter(found), None)


def sign_out(key: str) -> Operation[None]:
    """Ends a sign-in."""
    yield from execute("delete from queued.sign_in where digest = %(key)s", key=_digest(key))


def create_stream_key(token_id: int, job_id: int) -> Operation[tuple[str, datetime]]:
    """Returns a key that opens only this job's event stream, and the time at which it expires."""
    key = secrets.token_urlsafe(32)
    [[expires_at]] = yield from execute(
        """with expired as (
            delete from queued.stream_key where digest = any(array(
                select digest from queued.stream_key where expires_at < now()
                limit 100 for update skip locked))
        )
        insert into queued.stream_key values (%(key)s, %(token)s, %(job)s, now() + %(lasts)s)
        on conflict (digest) do update set expires_at = excluded.expires_at returning expires_at""",
        key=_digest(key),
        token=token_id,
        job=job_id,
        lasts=STREAM_KEY_LASTS,
    )
    return key, expires_at.astimezone(UTC)


def find_by_stream_key(key: str) -> Operation[tuple[Token, int] | None]:
    """Finds the token and the job id of a stream key that is neither expired nor revoked."""
    rows = yield from execute(
        "select token_id, job_id from queued.stream_key"
        " where digest = %(key)s and expires_at > now()",
        key=_digest(key),
    )
    found = (yield from _find("id = %(id)s", id=rows[0][0])) if rows else []
    return (found[0], rows[0][1]) if found else None


def _find(where: str, **params: object) -> Operation[list[Token]]:
    rows = yield from execute(
        "select id, name, role, handlers, created_at, max_priority, max_pending, signals"
        f" from queued.token where {where} order by id",
        **params,
    )
    return [
        Token(token_id, name, Role(role), handlers, created_at.astimezone(UTC), *limits)
        for token_id, name, role, handlers, created_at, *limits in rows
    ]


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
