from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from queued.config.settings import Schedule


def schedule(**settings):
    return Schedule(name="s", handler="h", **settings)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def slots(schedule, start, count):
    found = [start]
    for _ in range(count):
        found.append(schedule.next_after(found[-1]))
    return found[1:]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2026-03-28", ["2026-03-28 01:30", "2026-03-29 01:00", "2026-03-30 00:30"]),
        ("2026-10-24", ["2026-10-24 00:30", "2026-10-25 00:30", "2026-10-26 01:30"]),
    ],
)
def test_a_daily_slot_fires_once_on_the_days_when_clocks_change(start, expected):
    nightly = schedule(cron="30 2 * * *", timezone="Europe/Madrid")
    assert slots(nightly, at(start), 3) == [at(slot) for slot in expected]


@pytest.mark.parametrize("line", ["30 2 * * *", "0,45 1-3 * * *", "*/20 * * * *", "*/30 2 * * *"])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Madrid", "2026-03-29 01:00"),
        ("Europe/Madrid", "2026-10-25 01:00"),
        ("America/Santiago", "2026-09-06 04:00"),
        ("Australia/Lord_Howe", "2026-04-04 15:00"),
    ],
)
def test_every_moment_near_a_clock_change_agrees_on_the_slots(line, zone, change):
    cron = schedule(cron=line, timezone=zone)
    gaps = list(pairwise(slots(cron, at(change) - timedelta(days=2), 200)))
    for minutes in range(-240, 240, 10):
        moment = at(change) + timedelta(minutes=minutes)
        around = next((last, following) for last, following in gaps if last <= moment < following)
        assert (cron.last_at_or_before(moment), cron.next_after(moment)) == around, moment


def test_intervals_count_from_the_epoch():
    quarterly = schedule(every="15m")
    assert quarterly.last_at_or_before(at("2026-01-01 10:14:59.999")) == at("2026-01-01 10:00")
    assert quarterly.last_at_or_before(at("2026-01-01 10:15")) == at("2026-01-01 10:15")
    assert quarterly.next_after(at("2026-01-01 10:15")) == at("2026-01-01 10:30")


def test_shorthands_and_zones_may_be_in_any_letter_case():
    daily = schedule(cron="@Daily", timezone="asia/tokyo")
    assert daily.next_after(at("2026-01-01")) == at("2026-01-01 15:00")


def test_schedules_are_described_in_words():
    assert schedule(every=5400).describe() == "every 1h 30min"
    assert schedule(cron="30 2 * * *").describe() == "at 02:30 every day (UTC)"
