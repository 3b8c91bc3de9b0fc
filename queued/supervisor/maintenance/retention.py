"""Deletes finished jobs when they have been kept for long enough."""

from __future__ import annotations

import time
from datetime import timedelta
from math import inf

from queued.config.settings import Retention
from queued.logs import log
from queued.model.job import State
from queued.model.units import format_duration
from queued.store.queue import maintenance, stored_values
from queued.store.queue.retention import Rule, share
from queued.supervisor.cluster.connection import SupervisorConnection
from queued.supervisor.maintenance.tasks import Task

# A failure keeps its cancelled dependants, and both keep their completed parents.
_SWEEP_ORDER = (State.FAILED, State.CANCELLED, State.COMPLETED)


class DeleteExpired(Task):
    """Sweeps each state's old jobs in turn, in a small share of the daemon's time.

    A state's retention is the config's, or else the one that was last stored, or else the default.
    """

    name = "expire"
    BATCH_SIZE = 2000

    def __init__(self, retention: Retention) -> None:
        super().__init__()
        self._configured = {s: Rule(getattr(retention, s.value)) for s in State if s.final}
        self._own = {
            state: rule
            for state, rule in self._configured.items()
            if state.value in retention.model_fields_set
        }
        self._rules = self._configured
        self._cursors: dict[State, int] = {}  # of the sweep in progress, once a state has begun
        self._swept: set[State] = set()
        self._spent_s = 0.0

    async def run(self, connection: SupervisorConnection, now: float) -> bool:
        began = time.monotonic()
        # Each batch reads the rules, so a longer retention also stops a sweep that has begun.
        self._follow(self._configured | await connection.perform(share(self._own)))
        kept = {state: rule.kept for state, rule in self._rules.items() if rule.kept is not None}
        for state in _SWEEP_ORDER:
            if state in kept and state not in self._swept:
                await self._delete_batch(connection, state, kept[state])
                if state not in self._swept:
                    break
        values_remain = (
            await connection.perform(stored_values.expire(self.BATCH_SIZE)) == self.BATCH_SIZE
        )
        took_s = time.monotonic() - began
        self._spent_s += took_s
        self.due_at = began + 4 * took_s
        if self._swept.issuperset(kept) and not values_remain:
            await connection.perform(maintenance.fold_job_stats())
            shortest_s = min((each.total_seconds() for each in kept.values()), default=inf)
            self.due_at = began + min(max(shortest_s / 2, 10 * self._spent_s, 1), 60)
            self._cursors, self._swept, self._spent_s = {}, set(), 0
        return False

    async def _delete_batch(
        self, connection: SupervisorConnection, state: State, kept: timedelta
    ) -> None:
        after_id = self._cursors.get(state, self._rules[state].after_id)
        last = await connection.perform(maintenance.expire(state, kept, after_id, self.BATCH_SIZE))
        if last is None:
            self._swept.add(state)
        else:
            self._cursors[state] = last

    def _follow(self, rules: dict[State, Rule]) -> None:
        for state, rule in rules.items():
            if rule != self._rules[state]:
                kept = "forever" if rule.kept is None else format_duration(rule.kept)
                log.info(
                    "retention.inherited", state=state.value, kept=kept, after_id=rule.after_id
                )
        self._rules = rules
