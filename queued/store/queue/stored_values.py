"""Values that expire, for the results and counters of other frameworks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from queued.model.new_job import JobGroup
from queued.store.driver.statement import Operation, Statement, execute
from queued.store.queue.new_jobs import submit_each

_PUT = (
    "queued.put_value(%(key)s::text, %(member)s::text, %(value)s::bytea, %(rank)s::bigint,"
    " %(replaces_below)s::bigint, %(keep_s)s::float8)"
)


class Value(NamedTuple):
    """A value to store. It replaces one whose rank is below `replaces_below`."""

    key: str
    value: bytes | None = None
    keep_s: float | None = None  # None keeps it until it is deleted.
    member: str = ""
    rank: int = 0
    replaces_below: int = 1


class Stored(NamedTuple):
    key: str
    value: bytes | None
    number: int  # its rank, or its count


def put(value: Value) -> Operation[bool]:
    """Returns whether the value is the first under its key and member."""
    [[is_new]] = yield Statement(f"select {_PUT}", value._asdict(), frequent=True)
    return bool(is_new)


def put_and_count(value: Value, counter: str, amount: int) -> Operation[int]:
    """Stores the value, adds `amount` to the counter if the value is new, and returns the count."""
    [[count]] = yield Statement(
        f"select queued.add_to_value(%(counter)s::text, %(amount)s::bigint * {_PUT}::integer)",
        value._asdict() | {"counter": counter, "amount": amount},
        frequent=True,
    )
    return int(count)


def get(keys: Sequence[str]) -> Operation[list[Stored]]:
    sql = "select * from queued.get_values(%(keys)s::text[])"
    return [Stored(*row) for row in (yield Statement(sql, {"keys": list(keys)}, frequent=True))]


def delete(keys: Sequence[str]) -> Operation[None]:
    yield from execute("select queued.delete_values(%(keys)s::text[])", keys=list(keys))


def submit_once(
    key: str, keep_s: float, groups: Sequence[JobGroup], connection: object = None
) -> Operation[None]:
    """Stores the key and the jobs together, unless the key is there already."""
    ids, params = submit_each(groups, None)
    is_new = "queued.put_value(%(key)s::text, '', null, 0, 0, %(keep_s)s::text::float8)"
    params |= {"key": key, "keep_s": str(keep_s)}
    sql = f"select case when {is_new} then {ids} end"
    yield Statement(sql, params, connection=connection, frequent=True)


def expire(batch_size: int) -> Operation[int]:
    """Deletes some of the values that have expired, and returns how many."""
    [[deleted]] = yield from execute("select queued.expire_values(%(size)s)", size=batch_size)
    return int(deleted)
