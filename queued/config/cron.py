"""Cron lines: checking them, finding their slots, and putting them in words."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from queued.config.checks import text
from queued.config.cron_fields import FIELDS
from queued.config.files import suggest

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ANY_MOMENT = datetime(2000, 1, 1, tzinfo=UTC)
# Longer than any jump of the clocks.
_CLOCK_CHANGE = timedelta(hours=3)


def cron_line(value: object) -> str:
    """Check a line, and return it as five fields."""
    line = " ".join(text(value).split()).replace(", ", ",")
    if line.startswith("@"):
        if line.lower() not in _SHORTHANDS:
            raise ValueError(f"{line!r} is not a schedule: {suggest(line, _SHORTHANDS)}")
        return _SHORTHANDS[line.lower()]
    if len(line.split()) != 5:
        raise ValueError(
            f"{line!r} must have five fields: minute, hour, day, month and weekday. "
            'For seconds, use every = "30s".'
        )
    try:
        fields = [field.normalized(part) for field, part in zip(FIELDS, line.split(), strict=True)]
    except ValueError as error:
        raise ValueError(f"{line!r} {error}") from None
    for position, field in enumerate(FIELDS):
        if not _fires(["*"] * position + [fields[position]] + ["*"] * (4 - position)):
            raise ValueError(
                f"{line!r} has a bad {field.name}, {fields[position]!r}: use {field.allowed}, "
                "alone, in a list (1,3), in a range (1-3) or with a step (*/2)."
            )
    if not _fires(fields):
        raise ValueError(f"{line!r} would never fire, since there is no such date: change the day.")
    return " ".join(fields)


def _fires(fields: list[str]) -> bool:
    try:
        return next(CronSim(" ".join(fields), _ANY_MOMENT), None) is not None
    except CronSimError:
        return False


def next_after(line: str, zone: str, moment: datetime) -> datetime:
    # In the hour that repeats, the next match on the wall clock may have passed already.
    return next(slot for slot in _slots(line, zone, moment) if slot > moment)


def last_at_or_before(line: str, zone: str, moment: datetime) -> datetime:
    # Walking backwards alone can disagree with `next_after` while the clocks change, so go back
    # to a safe distance and come forward from there.
    last = next(_slots(line, zone, moment.astimezone(UTC) - _CLOCK_CHANGE, reverse=True))
    for slot in _slots(line, zone, last - _CLOCK_CHANGE):
        if slot > moment:
            break
        last = slot
    return last


def zone_named(name: str) -> tzinfo:
    """UTC works even on a host that has no time zone database."""
    return UTC if name == "UTC" else ZoneInfo(name)


def in_words(line: str) -> str:
    words = CronSim(line, _ANY_MOMENT).explain()
    return words[0].lower() + words[1:]


def _slots(line: str, zone: str, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
    local = start.astimezone(zone_named(zone))
    return (slot.astimezone(UTC) for slot in CronSim(line, local, reverse=reverse))
