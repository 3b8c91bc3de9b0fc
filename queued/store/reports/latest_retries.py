"""The jobs that do the work of jobs that were retried."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from queued.model.job import State
from queued.store.driver.statement import Operation, execute, number_array


class Retry(NamedTuple):
    """The last job in a chain of retries."""

    id: int
    state: State


def latest_retries(job_ids: Iterable[int]) -> Operation[dict[int, Retry]]:
    """Has an entry for each of the jobs that was retried, while its latest retry is kept."""
    rows = yield from execute(
        """select given, latest, (select state::text from queued.jobs where id = latest)
        from unnest(%(ids)s::bigint[]) given, queued.latest(given) latest
        where latest <> given""",
        ids=number_array(job_ids),
    )
    return {given: Retry(latest, State(state)) for given, latest, state in rows if state}
