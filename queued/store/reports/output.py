"""Reads a job's stored output. Only the role that owns the queue can."""

from __future__ import annotations

import re
from dataclasses import dataclass

from queued.errors import InvalidValue
from queued.store.driver.statement import Operation, execute

START = "0-0"
_CHUNKS_PER_PAGE = 500
_LATEST_CHUNKS = 400


@dataclass(frozen=True, slots=True)
class OutputPart:
    """Text that one attempt wrote without a gap."""

    attempt: int
    starts_attempt: bool  # An attempt that is not counted has the same number as the next.
    omitted_bytes: int  # how much is missing before this text
    text: str


@dataclass(frozen=True, slots=True)
class OutputPage:
    """A stretch of a job's output. Pass `cursor` as `after` to get what follows."""

    parts: list[OutputPart]
    cursor: str
    more: bool  # More is stored already.
    finished: bool  # The job is final, and this is the end of its output.


@dataclass(frozen=True, slots=True)
class Tail:
    """The last lines that a job has written."""

    attempt: int
    is_latest: bool  # Otherwise a later attempt has started, and has written nothing.
    lines: list[str]


def read(job_id: int, after: str = START) -> Operation[OutputPage | None]:
    """Returns the output that follows the cursor, or None if there is no such job."""
    if not re.fullmatch("[0-9]{1,18}-[0-9]{1,18}", after):
        raise InvalidValue("after must be the cursor of an earlier answer.", "after")
    last_claim, end = map(int, after.split("-"))
    rows = yield from execute(
        "select exists (select from queued.outcome where id = j.id), o.* from queued.job j"
        " left join lateral (select claim, start, attempt, text from queued.job_output"
        "  where job_id = j.id and (claim, start) >= (%(claim)s, %(start)s)"
        "  order by claim, start limit %(limit)s) o on true"
        " where j.id = %(id)s order by o.claim, o.start",
        id=job_id,
        claim=last_claim,
        start=end,
        limit=_CHUNKS_PER_PAGE,
    )
    if not rows:
        return None
    runs: list[tuple[int, bool, int, list[str]]] = []
    for _, claim, start, attempt, text in rows:
        if claim is None:
            break
        is_first = claim != last_claim
        omitted = start if is_first else start - end
        if is_first or omitted or not runs:
            runs.append((attempt, is_first, omitted, []))
        runs[-1][3].append(text)
        last_claim, end = claim, start + len(text.encode())
    parts = [OutputPart(*run[:3], "".join(run[3])) for run in runs]
    more = len(rows) == _CHUNKS_PER_PAGE
    return OutputPage(parts, f"{last_claim}-{end}", more, rows[0][0] and not more)


def latest_cursor(job_id: int) -> Operation[str]:
    """The cursor of a page that reaches to the end of the output, with room for new chunks."""
    rows = yield from execute(
        "select claim, start, text from queued.job_output where job_id = %(id)s"
        " order by claim desc, start desc offset %(chunks)s limit 1",
        id=job_id,
        chunks=_LATEST_CHUNKS,
    )
    return next((f"{claim}-{start + len(text.encode())}" for claim, start, text in rows), START)


def tail(job_id: int, lines: int) -> Operation[Tail | None]:
    """The last lines of the latest attempt that wrote any, back to a gap at most."""
    rows = yield from execute(
        """select claim, start, text, attempt, (select greatest(
                (select max(claim) from queued.attempt where job_id = %(id)s),
                (select claim from queued.outcome where id = %(id)s),
                (select max(token) from queued.claimed where %(id)s::bigint = any(ids))))
        from queued.job_output where job_id = %(id)s
        order by claim desc, start desc limit %(lines)s""",
        id=job_id,
        lines=lines,
    )
    if not rows:
        return None
    its_claim, _, _, attempt, latest_claim = rows[0]
    found, next_start = "", None
    for claim, start, text, *_ in rows:
        if claim != its_claim or next_start not in (None, start + len(text.encode())):
            break
        found, next_start = text + found, start
    is_latest = its_claim >= (latest_claim or 0)
    return Tail(attempt, is_latest, found.removesuffix("\n").split("\n")[-lines:])
