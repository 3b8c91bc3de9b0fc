"""Reads the payloads of some pending jobs, at a cost that does not grow with the backlog."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from queued.store.driver.statement import Operation, Statement

MAX_SCANNED = 100_000
MAX_READ = 10_000
MAX_BYTES = 32 * 1024 * 1024

# Names take turns, so that one large backlog does not use up the limits.
_SAMPLE = """
with scanned as materialized (
    select id, queued.handler_of(name) as name, bytes from queued.pending
    order by id limit %(scanned)s::integer
), wanted as materialized (
    select id, bytes, row_number() over (partition by name order by id) as turn
    from scanned where name = any(%(names)s::text[])
), chosen as materialized (
    select id from (
        select id, sum(bytes) over (order by turn, id) - bytes as bytes_before
        from wanted order by turn, id limit %(read)s::integer
    ) first where bytes_before < %(bytes)s::integer
)
select null::bigint, null, null, (select count(*) from scanned) < %(scanned)s::integer
    and (select count(*) from chosen) = (select count(*) from wanted)
union all
select chosen.id, job.name, job.payload::text, null
from chosen, lateral (select name, payload from queued.job where id = chosen.id limit 1) job
order by 1 nulls first
"""


class Sample(NamedTuple):
    jobs: list[tuple[int, str, str]]  # id, name and payload, the oldest first
    is_complete: bool  # These are all the pending jobs of the names.


def sample(names: Sequence[str]) -> Operation[Sample]:
    """The oldest pending jobs of each name."""
    limits = {"scanned": MAX_SCANNED, "read": MAX_READ, "bytes": MAX_BYTES}
    summary, *rows = yield Statement(_SAMPLE, {"names": list(names), **limits}, timeout_s=10)
    return Sample([(job_id, name, payload) for job_id, name, payload, _ in rows], summary[-1])
