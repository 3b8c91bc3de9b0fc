"""What both kinds of drain share: the config that they run with, and the passing of time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from queued.client import Client
from queued.config.settings import Config
from queued.store.queue import time_travel

_AT_ONCE = {
    "backoff": timedelta(0),
    "max_backoff": timedelta(0),
    "rate_limit": None,
    "rate_limit_per_tenant": None,
}


def without_waiting(config: Config) -> Config:
    """The config without backoff, rate limits and schedules."""
    return replace(
        config,
        handlers={name: each.model_copy(update=_AT_ONCE) for name, each in config.handlers.items()},
        schedules={},  # what a test finds must not depend on the time of day
        fires_schedules=False,
    )


def run_through(client: Client, period: timedelta, run_due: Callable[[], None]) -> None:
    """Runs what is due, and then skips to each job that falls due within the period.

    It goes step by step, so that jobs run in order, and a delay that a job asks for counts from the
    moment at which that job would have run.
    """
    run_due()
    while period:
        wait = client.session.perform(time_travel.next_due_in())
        step = period if wait is None else min(wait, period)
        client.session.perform(time_travel.advance(step))
        period -= step
        if step == wait:
            run_due()
