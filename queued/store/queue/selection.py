"""The filter that selects jobs, and its SQL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from queued.model.job import State
from queued.store.driver.statement import number_array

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
IS_DUE = "(wait_state = 'ready' or wait_state = 'scheduled' and due_at <= now())"
_SCHEDULED = "wait_state = 'scheduled' and due_at > now()"
_STAGES: dict[Stage, str] = {
    "due": _PENDING.format(IS_DUE),
    "scheduled": _PENDING.format(_SCHEDULED),
    "blocked": _PENDING.format("wait_state = 'blocked'"),
    "later": _PENDING.format(f"wait_state = 'blocked' or {_SCHEDULED}"),
    "claimed": "state in ('running', 'cancel_requested')",
}
_LAST_CHANGE = "coalesce(finished_at, created_at)"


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
