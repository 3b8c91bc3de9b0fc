"""Reads jobs."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime
from typing import Any

from queued.model.job import OPERATOR_FIELDS, Attempt, Job, State, with_times
from queued.store.driver.statement import Operation, Rows, Statement, execute
from queued.store.queue.selection import Selection

_SHORT_WALK = 20_000
_NEWEST_IDS = "select id from {source} where {where} order by id desc limit %(limit)s"
_MAX_IDS_FIRST = 1000  # PostgreSQL compares each of them with each claimed job.
_FIELDS = [field.name for field in fields(Job)]
_AS_TEXT = {"state", "payload", "result", "history", "meta"}
_COLUMNS = [f"{name}::text" if name in _AS_TEXT else name for name in _FIELDS]
# For any library's connection, on which every parameter is text. `one_job` has the parameters.
ONE_JOB = (
    "queued.jobs where id = %(id)s::text::bigint"
    " and (%(owner)s::text = '' or owner = %(owner)s::text)"
)


def find(selection: Selection, limit: int, *, diagnostics: bool) -> Operation[list[Job]]:
    """Returns the matching jobs, newest first."""
    return [_job(row) for row in (yield from newest(_columns(diagnostics), selection, limit))]


def _columns(diagnostics: bool) -> str:
    return ", ".join(_COLUMNS if diagnostics else _COLUMNS[: -len(OPERATOR_FIELDS)])


def one_job(job_id: int, owner: str | None) -> dict[str, str]:
    return {"id": str(job_id), "owner": owner or ""}


def read(job_id: int, owner: str | None, connection: Any = None) -> Operation[Job | None]:
    """Returns one job, as the transaction of `connection` sees it. An owner gets no diagnostics."""
    if connection is None:
        found = yield from find(Selection(ids=[job_id], owner=owner), 1, diagnostics=owner is None)
        return found[0] if found else None
    # One value in ASCII does not depend on the connection's encoding, or on its library's types.
    [[encoded]] = yield Statement(
        f"select (select encode(convert_to(json_build_array({_columns(owner is None)})::text,"
        f" 'UTF8'), 'base64') from {ONE_JOB})",
        one_job(job_id, owner),
        repeatable=False,  # It follows a change, which autocommit may have stored.
        connection=connection,
    )
    if encoded is None:
        return None
    values = with_times(dict(zip(_FIELDS, json.loads(b64decode(encoded)), strict=False)))
    if values["percent"] is not None:
        values["percent"] = float(values["percent"])
    return _job(list(values.values()))


def newest(columns: str, selection: Selection, limit: int) -> Operation[Rows]:
    """Reads the jobs in one snapshot, except that a search by time takes several statements."""
    if selection.ids is None and selection.since:
        selection = replace(selection, ids=(yield from _newest_ids_since(selection, limit)))
    where, params = selection.where()
    if selection.ids is None and limit <= _MAX_IDS_FIRST:
        # A search for the ids alone reads only the tables that its filter needs.
        where += f" and id = any(array({_NEWEST_IDS.format(source='queued.jobs', where=where)}))"
    return (
        yield from execute(
            f"select {columns} from queued.jobs where {where} order by id desc limit %(limit)s",
            limit=limit,
            **params,
        )
    )


def narrowed(selection: Selection, limit: int) -> Operation[Selection]:
    """Finds the newest jobs by index alone, if the filter does not depend on their stage.

    The client cannot use this, because a granted role may read only the view.
    """
    plain = Selection(
        name=selection.name,
        owner=selection.owner,
        tenant=selection.tenant,
        group=selection.group,
        before=selection.before,
        cause=selection.cause,
        action=selection.action,
    )
    if selection != plain:
        return selection
    return replace(selection, ids=(yield from _newest_ids(selection, limit, "queued.job")))


def _newest_ids(
    selection: Selection, limit: int, source: str = "queued.jobs"
) -> Operation[list[int]]:
    where, params = selection.where()
    rows = yield from execute(_NEWEST_IDS.format(source=source, where=where), limit=limit, **params)
    return [job_id for [job_id] in rows]


def _newest_ids_since(selection: Selection, limit: int) -> Operation[list[int]]:
    """Finds jobs by a time, which has no index.

    PostgreSQL would scan the primary key backwards until it has enough jobs. If few match, that is
    several times slower than reading the table, so that scan is kept short.
    """
    found: list[int] = []
    # Live jobs first, so that one which finishes meanwhile is seen twice rather than never.
    for final in (False, True):
        if selection.finality - {final}:
            continue
        top = yield from _newest_ids(Selection(before=selection.before, final=final), 1)
        floor = found[-1] if len(found) == limit else 0
        if not top or top[0] <= floor:
            continue
        where, params = replace(selection, final=final).where()
        search = f"select id from queued.jobs where {where} and id > %(floor)s::bigint"
        near = max(floor, top[0] - _SHORT_WALK)
        rows = yield from execute(
            f"{search} order by id desc limit %(limit)s", floor=near, limit=limit, **params
        )
        if len(rows) < limit and near > floor:
            rows = yield from execute(
                f"{search} order by -id limit %(limit)s", floor=floor, limit=limit, **params
            )
        found = sorted({*found, *(job_id for [job_id] in rows)}, reverse=True)[:limit]
    return found


def _job(row: Sequence[Any]) -> Job:
    values = _in_utc(dict(zip(_FIELDS, row, strict=False)))
    values["state"] = State(values["state"])
    for name in ("payload", "result", "meta"):
        values[name] = _decoded(values.get(name))
    if values.get("history") is not None:
        values["history"] = [
            Attempt(**_in_utc(with_times(entry))) for entry in json.loads(values["history"])
        ]
    return Job(**values)


def _in_utc(values: dict[str, Any]) -> dict[str, Any]:
    return {k: v.astimezone(UTC) if isinstance(v, datetime) else v for k, v in values.items()}


def _decoded(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        return text  # SQL can store JSON that Python cannot parse


def lines_of(selection: Selection) -> Operation[list[tuple[str, str | None]]]:
    """The distinct names of the matching jobs, each with the queue that its enqueue named."""
    where, params = selection.where()
    rows = yield from execute(
        f"select distinct name, queue from queued.jobs where {where}", **params
    )
    return [(name, queue) for name, queue in rows]


def state_of(job_id: int, owner: str | None) -> Operation[State | None]:
    where, params = Selection(ids=[job_id], owner=owner).where()
    rows = yield from execute(f"select state::text from queued.jobs where {where}", **params)
    return State(rows[0][0]) if rows else None
