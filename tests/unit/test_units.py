from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from queued.errors import InvalidValue
from queued.model.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("250ms", 0.25),
        ("5m", 300),
        ("1h 30min", 5400),
        ("1h30m", 5400),
        (" 2 Days ", 172_800),
        ("1.5H", 5400),
        (".5s", 0.5),
        ("0s", 0),
        ("1 month", 2_629_800),
        ("100y", 3_155_760_000),
    ],
)
def test_durations_are_read_as_systemd_reads_them(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5", "unit"),
        ("1h 30", "unit"),
        ("", "not a duration"),
        ("-5s", "not a duration"),
        ("1,5h", "not a duration"),
        ("9" * 5000 + "s", "not a duration"),
        ("5M", "ambiguous"),
        ("5 fortnights", "unknown unit"),
        ("100y 1s", "100 years"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_duration_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidValue, match=cause):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0s"),
        (0.0004, "400us"),
        (0.25, "250ms"),
        (0.9999, "1s"),
        (2.5, "2.5s"),
        (59.99, "1min"),
        (5400, "1h 30min"),
        (86_405, "1d"),
        (-90, "-1min 30s"),
    ],
)
def test_durations_are_written_short(seconds, text):
    assert format_duration(timedelta(seconds=seconds)) == text


@settings(derandomize=True, deadline=None)
@given(st.timedeltas(timedelta(0), timedelta(days=36_000)))
def test_a_written_duration_reads_back_nearly_the_same(duration):
    assert abs(parse_duration(format_duration(duration)) - duration) <= duration / 20


@pytest.mark.parametrize(
    ("text", "size", "written"),
    [("512M", 2**29, "512M"), ("1.5 GiB", 3 * 2**29, "1.5G"), ("2kb", 2048, "2K"), ("9", 9, "9B")],
)
def test_sizes_are_powers_of_1024(text, size, written):
    assert parse_size(text) == size
    assert format_size(size) == written


@pytest.mark.parametrize("text", ["", "M", "-1M", "5X", "1,5G"])
def test_a_bad_size_is_refused(text):
    with pytest.raises(InvalidValue, match="not a size"):
        parse_size(text)
