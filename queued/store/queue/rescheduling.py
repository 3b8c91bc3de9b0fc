"""Changes the time and the priority of a pending job."""

from __future__ import annotations

from collections.abc import Mapping

from queued.errors import WrongState
from queued.store.driver.giving_way import giving_way
from queued.store.driver.statement import Operation, Statement

CHANGEABLE = ("run_at", "delay", "priority")


def reschedule(job_id: int, texts: Mapping[str, str], owner: str | None) -> Operation[int | None]:
    """Returns the id of the job's latest retry, which it has changed, or None if there is no job.

    `texts` has the changes as `options.as_text` gives them. A refusal raises WrongState.
    """
    statement = Statement(
        "select * from queued.submit_reschedule(%(id)s::bigint, %(run_at)s::text::timestamptz,"
        " %(delay)s::text::interval, %(priority)s::text::integer, %(owner)s::text)",
        {"id": job_id, "owner": owner, **{name: texts.get(name) for name in CHANGEABLE}},
        repeatable=False,
    )
    [[latest, problem]] = yield from giving_way(statement)
    if problem is not None:
        raise WrongState(problem)
    return None if latest is None else int(latest)
