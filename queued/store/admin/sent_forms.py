"""Records the dashboard's forms, so that each acts once however many servers receive it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta
from uuid import UUID, uuid4

from queued.errors import CommitUnknown
from queued.store.driver.statement import Operation, Pause, execute

KEPT_FOR = timedelta(days=1)
ANSWER_WITHIN = timedelta(seconds=30)
_POLL_S = 0.1
_OWN_ROW = "digest = %(digest)s and request = %(request)s::uuid"


@dataclass(frozen=True, slots=True)
class Sending:
    """One request that carries a form. Its repeats have the same digest."""

    digest: bytes
    request: UUID = field(default_factory=uuid4)


def begin(sending: Sending) -> Operation[str | None]:
    """Returns None if this request is to act, or else where the request that acted led.

    It waits while that request is in progress, and raises CommitUnknown if no answer comes.
    """
    yield from execute("""
        delete from queued.sent_form where digest = any(array(
            select digest from queued.sent_form where expires_at < now()
            limit 100 for update skip locked))""")
    while True:
        # The update changes nothing. It makes the statement return a row that was there already.
        [[is_first, location, is_overdue]] = yield from execute(
            """insert into queued.sent_form (digest, request, answer_by, expires_at)
            values (%(digest)s, %(request)s::uuid, now() + %(within)s, now() + %(kept)s)
            on conflict (digest) do update set digest = excluded.digest
            returning request = %(request)s::uuid, location, answer_by <= now()""",
            within=ANSWER_WITHIN,
            kept=KEPT_FOR,
            **_identity(sending),
        )
        if is_first or location is not None:
            return None if is_first else str(location)
        if is_overdue:
            raise CommitUnknown("A form was sent again, and its first request has no answer.")
        yield Pause(_POLL_S)


def finish(sending: Sending, location: str | None) -> Operation[None]:
    """Stores where the answer led, or None if nobody knows whether the form has acted."""
    yield from execute(
        f"update queued.sent_form set location = %(location)s, answer_by = now() where {_OWN_ROW}",
        location=location,
        **_identity(sending),
    )


def forget(sending: Sending) -> Operation[None]:
    """Lets a form that was refused, or that failed, be sent again."""
    yield from execute(f"delete from queued.sent_form where {_OWN_ROW}", **_identity(sending))


def _identity(sending: Sending) -> dict[str, object]:
    return {"digest": sending.digest, "request": str(sending.request)}
