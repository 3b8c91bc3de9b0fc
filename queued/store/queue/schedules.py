"""Storing, reading and firing schedules, both a config's and those made at run time."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from queued.model.job import State
from queued.model.schedule import StoredSchedule
from queued.model.values import encode
from queued.store.driver.statement import Operation, Statement, call, execute

if TYPE_CHECKING:
    from queued.config.settings import Schedule


def definition(schedule: Schedule) -> str:
    """A text that differs between any two different definitions of a config's schedule."""
    times = f"{schedule.cron or schedule.every} {schedule.timezone}"
    rest = [schedule.handler, schedule.payload, schedule.priority, schedule.overlap]
    text = encode([*rest, schedule.tenant] if schedule.tenant else rest)
    return f"{times}|{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def _settings(schedule: Schedule, moment: datetime, **more: object) -> str:
    settings = schedule.model_dump(exclude={"name", "payload", "every"})
    settings["every_s"] = schedule.every.total_seconds() if schedule.every else None
    settings["next_slot"] = schedule.next_after(moment)
    return json.dumps(settings | more, default=datetime.isoformat, ensure_ascii=False)


def put(schedule: Schedule, owner: str | None) -> Operation[StoredSchedule]:
    """Creates or replaces a schedule at run time."""
    payload = encode(schedule.payload)
    [[now_s]] = yield from execute("select date_part('epoch', statement_timestamp())")
    [[stored]] = yield from execute(
        "select queued.put_schedule(%(owner)s, %(name)s, %(settings)s::json, %(payload)s)",
        owner=owner,
        name=schedule.name,
        settings=_settings(schedule, datetime.fromtimestamp(now_s, UTC)),
        payload=payload,
    )
    return _parsed(stored)


def find(
    owner: str | None = None,
    name: str | None = None,
    *,
    in_config: bool | None = None,
    after_key: tuple[str, str] = ("", ""),
    limit: int = 1000,
) -> Operation[list[StoredSchedule]]:
    """Lists schedules by owner and name. None matches any owner, and "" matches none."""
    rows = yield from execute(
        "select queued.list_schedules(%(owner)s, %(name)s, %(in_config)s, %(after_owner)s,"
        " %(after_name)s, %(limit)s)",
        owner=owner,
        name=name,
        in_config=in_config,
        after_owner=after_key[0],
        after_name=after_key[1],
        limit=limit,
    )
    return [_parsed(text) for [text] in rows]


def _parsed(text: str) -> StoredSchedule:
    fields = json.loads(text)
    every_s, state = fields.pop("every_s"), fields.pop("last_job_state")
    for name in ("next_slot", "last_job_at", "last_skipped_at"):
        fields[name] = fields[name] and datetime.fromisoformat(fields[name])
    return StoredSchedule(
        **fields,
        every=every_s and timedelta(seconds=every_s),
        last_job_state=state and State(state),
    )


def delete(owner: str | None, name: str) -> Operation[bool]:
    """Returns whether there was such a schedule."""
    [[existed]] = yield from execute(
        "select queued.delete_schedule(%(owner)s, %(name)s)", owner=owner, name=name
    )
    return bool(existed)


def run_now(owner: str | None, name: str) -> Operation[tuple[int | None, bool]]:
    """Returns a job's id, or None if there is no such schedule, and whether the job is new."""
    [[job_id, is_new]] = yield Statement(
        "select * from queued.run_schedule(%(owner)s, %(name)s)",
        {"owner": owner, "name": name},
        repeatable=False,
    )
    return job_id, bool(is_new)


def define(
    schedule: Schedule, written_at: datetime, moment: datetime
) -> Operation[tuple[str, datetime]]:
    """Stores a config's schedule. Returns an answer and the schedule's last slot.

    The answer is defined, replaced (a schedule made at run time), superseded or locked.
    """
    [[answer, last_slot]] = yield from execute(
        "select * from queued.define_schedule(%(name)s, %(settings)s::json, %(payload)s)",
        name=schedule.name,
        settings=_settings(
            schedule, moment, definition=definition(schedule), defined_at=written_at
        ),
        payload=encode(schedule.payload),
    )
    return answer, last_slot


def mark_removed(daemon_id: int, own_names: Collection[str]) -> Operation[bool]:
    """Marks the config schedules that no daemon has. Returns whether only others have some."""
    [[others_have_more]] = yield from execute(
        "select queued.mark_removed_schedules(%(daemon)s, %(names)s::text[])",
        daemon=daemon_id,
        names=list(own_names),
    )
    return bool(others_have_more)


class DueSchedule(NamedTuple):
    """What a daemon needs to work out a schedule's slot."""

    owner: str  # empty if it has none
    name: str
    handler: str
    cron: str | None
    every_s: float | None
    timezone: str
    last_slot: datetime


def due(batch_size: int) -> Operation[list[DueSchedule]]:
    """The schedules made at run time that have been due for longest."""
    rows = yield from execute("select * from queued.due_schedules(%(size)s)", size=batch_size)
    return [DueSchedule(*row) for row in rows]


class Slot(NamedTuple):
    """A slot to fire. See queued.fire."""

    owner: str
    name: str
    seen: datetime
    due: datetime
    next: datetime
    missed: int


class Firing(NamedTuple):
    """What became of a slot."""

    place: int  # in the batch, from 1
    answer: str  # fired, overlap, paused, or done if it had been dealt with
    job_id: int | None


def fire(slots: Sequence[Slot]) -> Operation[list[Firing]]:
    """Slots that are left out of the answer have to be worked out again."""
    text = json.dumps([slot._asdict() for slot in slots], default=datetime.isoformat)
    rows = yield from call("select * from queued.fire(%(slots)s::json)", slots=text)
    return [Firing(*row) for row in rows]


def postpone(schedule: DueSchedule, problem: str, delay: timedelta) -> Operation[None]:
    """Records why a schedule cannot be fired, and takes it out of the way of the others."""
    yield from execute(
        "update queued.schedule set problem = %(problem)s, next_slot = now() + %(delay)s"
        " where (owner, name) = (select owner, name from queued.schedule"
        "  where owner = %(owner)s and name = %(name)s and last_slot = %(seen)s"
        "  for update skip locked) returning name",
        problem=problem,
        delay=delay,
        owner=schedule.owner,
        name=schedule.name,
        seen=schedule.last_slot,
    )
