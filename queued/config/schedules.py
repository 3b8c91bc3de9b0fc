"""Gives a schedule that is made at run time the checks of one in the config."""

from __future__ import annotations

from datetime import timedelta
from functools import lru_cache

from pydantic import ValidationError

from queued.config.settings import Schedule
from queued.errors import InvalidValue

ZONE_WITHOUT_CRON = "has no effect on every, which counts in UTC: remove it, or use cron."


def checked_schedule(**settings: object) -> Schedule:
    """Returns the schedule, or raises InvalidValue for the first field that is wrong."""
    for name in ("cron", "every"):
        if settings.get(name) is None:
            settings.pop(name, None)
    if "cron" in settings and "every" in settings:
        raise InvalidValue("Give cron or every, not both.", "every")
    if "cron" not in settings and "every" not in settings:
        raise InvalidValue('Give cron, as "30 2 * * *", or every, as "15m".', "cron")
    try:
        schedule = Schedule.model_validate(settings)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field, problem = str(error["loc"][0]), error["msg"].removeprefix("Value error, ")
        raise InvalidValue(f"{field}: {problem}", field) from None
    if schedule.every and schedule.timezone != "UTC":
        raise InvalidValue(f"timezone: {ZONE_WITHOUT_CRON}", "timezone")
    return schedule


@lru_cache(maxsize=4096)
def stored_times(cron: str | None, every: timedelta | float | None, timezone: str) -> Schedule:
    """A schedule with only these times. Raises InvalidValue if this host cannot read them."""
    return checked_schedule(name="stored", handler="any", cron=cron, every=every, timezone=timezone)
