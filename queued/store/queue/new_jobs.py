"""Stores new jobs, in one statement that any driver can run."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import inf

from queued.model.calling_job import EnqueueKey
from queued.model.new_job import JobGroup
from queued.model.options import OPTIONS
from queued.store.driver.giving_way import giving_way
from queued.store.driver.statement import Operation, Statement

_OPTION_TYPES = {name: option.value_type.sql_type for name, option in OPTIONS.items()}
_OPTION_TYPES["confined"] = "boolean"  # set by a client that is confined to one owner
_OPTION_TYPES["caller"] = "bigint"


@lru_cache
def _submit_sql(options: tuple[str, ...], is_limited: bool) -> str:
    named = "".join(f", {name} => %({name})s::text::{_OPTION_TYPES[name]}" for name in options)
    ids = f"queued.submit(%(name)s::text, string_to_array(%(payloads)s::text, chr(10)){named})"
    if is_limited:
        checked = "queued.within_backlog(id, %(max_pending)s::integer)"
        ids = f"array(select {checked} from unnest({ids}) id)"
    return f"array_to_string({ids}, ',')"


def _select_ids(
    ids: str, params: dict[str, str], once: EnqueueKey | None
) -> tuple[str, dict[str, str]]:
    """A statement and its parameters. With `once`, it enqueues only if that key is new."""
    if once is None:
        return f"select {ids}", params
    kept = "queued.step_enqueue_ids(%(step_job)s::text::bigint, %(step_key)s::text"
    key = {"step_job": str(once.job_id), "step_key": once.key}
    return f"select coalesce({kept}, null), {kept}, {ids}))", params | key


def submit(
    name: str,
    payloads: Sequence[str],
    options: Mapping[str, str],
    connection: object,
    from_job: int | None = None,
    max_pending: int | None = None,
    once: EnqueueKey | None = None,
) -> Operation[list[int]]:
    """Stores jobs in one statement. It sends and returns only text, so any driver can run it.

    It raises BacklogFull if their owner would have more than `max_pending` pending jobs.
    """
    statement = submission(name, payloads, options, from_job, max_pending, once)
    return (yield from _submitted(statement, connection, "unique_key" in options, from_job))


def submission(
    name: str,
    payloads: Sequence[str],
    options: Mapping[str, str],
    from_job: int | None,
    max_pending: int | None = None,
    once: EnqueueKey | None = None,
) -> Statement:
    """The statement of `submit`. Its one value has the ids, separated by commas."""
    options = _with_caller(options, from_job)
    limit = {} if max_pending is None else {"max_pending": str(max_pending)}
    params = {"name": name, "payloads": "\n".join(payloads), **options, **limit}
    return Statement(
        *_select_ids(_submit_sql(tuple(options), bool(limit)), params, once),
        repeatable=False,
        timeout_s=30 + len(payloads) / 1000,
        frequent=True,
    )


def _submitted(
    statement: Statement, connection: object, has_unique_key: bool, from_job: int | None
) -> Operation[list[int]]:
    """A unique key may wait for an open transaction. Only its timeout limits a job's wait."""
    if connection is not None:
        [[ids]] = yield statement._replace(connection=connection)
    elif has_unique_key:
        [[ids]] = yield from giving_way(statement, None if from_job is None else inf)
    else:
        [[ids]] = yield statement
    return list(map(int, ids.split(",")))


def _with_caller(options: Mapping[str, str], from_job: int | None) -> Mapping[str, str]:
    if from_job is not None and options.keys() & {"unique_key", "owner", "group_key"}:
        return {**options, "caller": str(from_job)}
    return options


def submit_all(
    groups: Sequence[JobGroup],
    connection: object,
    from_job: int | None,
    once: EnqueueKey | None = None,
) -> Operation[list[int]]:
    """Stores the groups in order. As one statement it is atomic, with or without a transaction."""
    statement = Statement(
        *_select_ids(*submit_each(groups, from_job), once),
        repeatable=False,
        timeout_s=30 + len(groups) / 100 + sum(len(group.payloads) for group in groups) / 1000,
    )
    has_unique_key = any("unique_key" in group.options for group in groups)
    return (yield from _submitted(statement, connection, has_unique_key, from_job))


def submit_each(
    groups: Sequence[tuple[str, Mapping[str, str], Sequence[str]]],
    from_job: int | None,
    *,
    as_children: bool = False,
) -> tuple[str, dict[str, str]]:
    """An expression that stores the groups and gives their ids, with commas, and its parameters."""
    rows = [
        {"name": name, "payloads": "\n".join(payloads), **_with_caller(options, from_job)}
        for name, options, payloads in groups
    ]
    used = [option for option in _OPTION_TYPES if any(option in row for row in rows)]
    named = "".join(f", {option} => g.{option}::{_OPTION_TYPES[option]}" for option in used)
    function = "queued.store_jobs" if as_children else "queued.submit"
    params = {"groups": json.dumps(rows, ensure_ascii=False)}
    if as_children:  # Only a daemon stores children, so it need not go through the API.
        named += ", parent_id => %(parent)s::text::bigint"
        params["parent"] = str(from_job)
    columns = ", ".join(f"{column} text" for column in ("name", "payloads", *used))
    sql = (
        "(select string_agg(array_to_string("
        f"{function}(g.name, string_to_array(g.payloads, chr(10)){named}), ','),"
        " ',' order by g.ordinality)"
        f" from rows from (json_to_recordset(%(groups)s::text::json) as ({columns}))"
        " with ordinality g)"
    )
    return sql, params
