"""Selects and reads jobs."""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from typing import Any, Literal

from queued.model.job import OPERATOR_FIELDS, Attempt, Job, State, with_times
from queued.store.driver.statement import Operation, Rows, Statement, execute, number_array

# Each key without its owner, exactly as it is indexed. A call of queued.bare_key has another
# collation, so it cannot use those indexes.
BARE_KEYS = {
    column: f"substr({column}, strpos({column}, chr(31)) + 1)"
    for column in ("unique_key", "serial_key", "debounce_key")
}
_WITH_KEY = " union all ".join(
    f"select id from queued.job where {column} is not null and {bare} = %(key)s"
    for column, bare in BARE_KEYS.items()
)
# Each job's latest failed attempt. Within its cause, `text_id` identifies exactly its error, and
# `wording_id` all that differ from it only in numbers. As a view, this would keep the restore of an
# earlier schema's backup from replacing the table.
LAST_FAILURES = """(
    select job_id, signature, said as error, queued.short_hash('=' || said, 8) as text_id,
        coalesce(wording, queued.short_hash('#' || queued.without_numbers(said), 8)) as wording_id,
        left((queued.chained_errors(diagnostics))[1], 300) as chained_error
    from (select *, coalesce(error, message, '') as said from queued.attempt) a
    where signature is not null and not exists (
        select from queued.attempt later
        where later.job_id = a.job_id and later.claim > a.claim and signature is not null)
) last_failure"""
_CONDITIONS = {
    "ids": "id = any(%(ids)s::bigint[])",
    "state": "state = %(state)s::queued.state",
    "name": "name = %(name)s",
    "owner": "owner = %(owner)s",
    "tenant": "tenant = %(tenant)s",
    "group": "group_key = %(group)s",
    "has_own_group": "has_own_group = %(has_own_group)s",
    "survives_parents": "(run_if <> 'all_completed') = %(survives_parents)s",
    "error": "strpos(lower(last_error), lower(%(error)s)) > 0",
    "key": f"id = any(array({_WITH_KEY}))",
    # The CASE keeps PostgreSQL from expecting few jobs, and so from reading all to sort them.
    "cause": f"""case queued.cause_id(name, substr(%(cause)s, 7, 10)) when left(%(cause)s, 16)
        then true end
    and id in (
        select job_id from {LAST_FAILURES} where signature = substr(%(cause)s, 7, 10)
            and (length(%(cause)s) = 16 or right(%(cause)s, 8) in (text_id, wording_id)))""",
    "action": """id = any(array(select unnest(case split_part(%(action)s, '-', 2)
        when 'counted' then ids when 'results' then results when 'stopping' then stopping end)
        from queued.bulk_action where key = split_part(%(action)s, '-', 1)))""",
    # The rule of queued.group_counts. The first conditions only bound what PostgreSQL reads.
    "counts_as": """state in (%(counts_as)s::queued.state, 'failed', 'cancelled')
    and id >= (select min(id) from queued.job where group_key = %(group)s)
    and id <= (select max(id) from queued.job where group_key = %(group)s)
    and %(counts_as)s::queued.state = case when state not in ('failed', 'cancelled') then state
        else case (
            select is_merged from (
                select id, is_merged from queued.latest_jobs where latest_id <> id
            ) superseded(job_id, is_merged) where job_id = id)
        when true then queued.state_of(queued.latest(id)) when false then null else state end
        end""",
    "before": "id < %(before)s",
    "retried": "(retried_as is not null) = %(retried)s",
}
# The sets of unfinished jobs that `status` counts. "claimed" is running, prefetched or stopping.
Stage = Literal["due", "scheduled", "blocked", "later", "claimed"]
_PENDING = "state = 'pending' and id in (select id from queued.pending where {})"
_SCHEDULED = "wait_state = 'scheduled' and due_at > now()"
_STAGES: dict[Stage, str] = {
    "due": _PENDING.format("wait_state = 'ready' or wait_state = 'scheduled' and due_at <= now()"),
    "scheduled": _PENDING.format(_SCHEDULED),
    "blocked": _PENDING.format("wait_state = 'blocked'"),
    "later": _PENDING.format(f"wait_state = 'blocked' or {_SCHEDULED}"),
    "claimed": "state in ('running', 'cancel_requested')",
}
_LAST_CHANGE = "coalesce(finished_at, created_at)"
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


@dataclass(frozen=True)
class Selection:
    """A filter on jobs. A job must match every field that is set."""

    ids: Sequence[int] | None = None
    state: State | None = None
    name: str | None = None
    owner: str | None = None
    since: datetime | None = None  # compared with finished_at, or else created_at
    error: str | None = None  # part of last_error, in any letter case
    before: int | None = None  # an id, for paging
    cause: str | None = None  # of its latest failed attempt, or one distinct error of that cause
    key: str | None = None  # its unique, serial or debounce key
    final: bool | None = None
    retried: bool | None = None
    tenant: str | None = None
    group: str | None = None
    has_own_group: bool | None = None
    survives_parents: bool | None = None  # Its run_if lets it start after a parent has failed.
    stage: Stage | None = None
    counts_as: str | None = None  # the state that `group` counts it in
    action: str | None = None  # a bulk action's key, then -counted, -results or -stopping

    @property
    def finality(self) -> set[bool]:
        """What the filter implies about the jobs being final: no value, one, or both."""
        said = (
            self.final,
            None if self.state is None else self.state.final,
            None if self.stage is None else False,
        )
        return {final for final in said if final is not None}

    def where(self) -> tuple[str, dict[str, Any]]:
        """A condition on the view `jobs`, and its parameters."""
        params = {key: value for key, value in vars(self).items() if value is not None}
        conditions = [_CONDITIONS[key] for key in params if key in _CONDITIONS]
        if self.stage is not None:
            conditions.append(_STAGES[self.stage])
        if self.ids is not None:
            params["ids"] = number_array(self.ids)
        if self.state is not None:
            params["state"] = self.state.value
        # PostgreSQL sees from this which of the view's stages need not be read.
        conditions += [f"finished_at is {'not ' if final else ''}null" for final in self.finality]
        if self.since is not None:
            # A plain column where that will do, since PostgreSQL has statistics for it.
            columns = ["finished_at" if final else "created_at" for final in self.finality]
            conditions.append(f"{min(columns, default=_LAST_CHANGE)} >= %(since)s")
        # This condition is redundant too, but spares PostgreSQL a look at every job's attempts.
        if self.ids is None and self.error is not None:
            conditions.append(
                "id = any(array(select job_id from queued.attempt"
                " where strpos(lower(error), lower(%(error)s)) > 0))"
            )
        return " and ".join(conditions) or "true", params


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
