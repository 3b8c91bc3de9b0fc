"""Runs through a serial line or a chain of dependants with one small commit for each job."""

from __future__ import annotations

from msgspec import json

from queued.config.settings import Handler
from queued.protocol.jobs import Follower
from queued.store.driver.statement import Operation, Statement, call
from queued.store.queue.attempts import Completions

_HAND_OVER = (
    "select queued.hand_over(%(daemon)s::bigint, %(epoch)s::integer, %(queue)s,"
    " %(token)s::bigint, %(id)s::bigint, %(duration)s::bigint, %(result)s,"
    " %(follower)s::bigint, %(max_attempts)s::integer, %(on_failure)s)"
)


def read(job_id: int, handlers: list[str], max_jobs: int) -> Operation[list[Follower]]:
    """The jobs that follow this one, in order, for as long as they are of these handlers."""
    rows = yield from call(
        "select job_id, handler, body, run_at_s, details, has_parent from queued.followers("
        "%(id)s::bigint, %(handlers)s::text[], %(max_jobs)s::integer)",
        id=job_id,
        handlers=handlers,
        max_jobs=max_jobs,
    )
    return [
        Follower(id, name, payload, run_at, details and json.decode(details), has_parent)
        for id, name, payload, run_at, details, has_parent in rows
    ]


def hand_over(
    daemon_id: int,
    epoch: int,
    done: Completions,
    follower_id: int,
    follower_handler: Handler,
    block_ms: int,
) -> Operation[bool]:
    """Stores one completion and claims its follower, or does neither and returns False."""
    parameters = {
        "daemon": daemon_id,
        "epoch": epoch,
        "queue": follower_handler.queue,
        "token": done.claim,
        "id": done.ids[0],
        "duration": done.durations_ns[0],
        "result": done.results[0],
        "follower": follower_id,
        "max_attempts": follower_handler.max_attempts,
        "on_failure": follower_handler.on_failure,
    }
    [[is_claimed]] = yield Statement(_HAND_OVER, parameters, frequent=True, block_ms=block_ms)
    return bool(is_claimed)
