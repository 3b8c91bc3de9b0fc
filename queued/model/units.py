"""Durations and sizes, spelled as systemd spells them.

Workers load this file in the application's interpreter, so it needs only Python 3.9.
"""

from __future__ import annotations

import re
from datetime import timedelta

from queued.errors import InvalidValue

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_YEAR = 31_557_600 * _SECOND
_MICROSECONDS = {
    name: length
    for names, length in (
        ("us usec \u00b5s \u03bcs microsecond microseconds", 1),
        ("ms msec millisecond milliseconds", 1000),
        ("s sec secs second seconds", _SECOND),
        ("m min mins minute minutes", 60 * _SECOND),
        ("h hr hrs hour hours", 3600 * _SECOND),
        ("d day days", _DAY),
        ("w week weeks", 7 * _DAY),
        ("month months", _YEAR // 12),
        ("y year years", _YEAR),
    )
    for name in names.split()
}
MAX_DURATION = timedelta(microseconds=100 * _YEAR)

_SIZE_PREFIXES = "KMGT"
_MAX_TEXT_LENGTH = 100
_NUMBER = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_TERM = _NUMBER + r"\s*([A-Za-z\u00b5\u03bc]+)\s*"


def parse_duration(text: str) -> timedelta:
    """Read "250ms", "1h 30min" or "2 days". Every number needs its unit."""
    text = text.strip()
    if len(text) > _MAX_TEXT_LENGTH or not re.fullmatch(f"(?:{_TERM})+", text):
        raise InvalidValue(
            f"{text[:_MAX_TEXT_LENGTH]!r} is not a duration: write a number and its unit, "
            'such as "30s", "5m" or "1h 30min".'
        )
    total = 0
    for number, unit in re.findall(_TERM, text):
        if unit == "M":
            # systemd reads months here, and nearly everyone who types it means minutes.
            raise InvalidValue(f'{text!r} is ambiguous: write "{number}min" or "{number} months".')
        if unit.lower() not in _MICROSECONDS:
            raise InvalidValue(f"{text!r} has an unknown unit: use ms, s, min, h, d or w.")
        total += _times(number, _MICROSECONDS[unit.lower()])
    if total > 100 * _YEAR:
        raise InvalidValue(f"{text!r} is too long: a duration is at most 100 years.")
    return timedelta(microseconds=total)


def with_unit(text: str) -> str:
    """In the config and on the command line, a bare number is a number of seconds."""
    return f"{text.strip()}s" if re.fullmatch(_NUMBER, text.strip()) else text


def parse_size(text: str) -> int:
    """Read "512M" or "1.5 GiB" as bytes. Every prefix is a power of 1024."""
    text = text.strip()
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([{_SIZE_PREFIXES}])(?:I?B)?|B)?", text.upper())
    if len(text) > _MAX_TEXT_LENGTH or not match:
        raise InvalidValue(f'{text[:_MAX_TEXT_LENGTH]!r} is not a size: write "512M" or "2G".')
    number, prefix = match.groups()
    return _times(number, 1 << 10 * (_SIZE_PREFIXES.index(prefix) + 1) if prefix else 1)


def format_duration(duration: timedelta) -> str:
    """Write a duration for people: "250ms", "2.5s", or its two largest units, "1h 30min"."""
    seconds = duration.total_seconds()
    if seconds < 0:
        return "-" + format_duration(-duration)
    if 0 < seconds < 0.001:
        return f"{duration.microseconds}us"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.3g}ms"
    if seconds < 59.95:
        return f"{seconds:.3g}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (whole_seconds, "s")]
    while not parts[0][0]:
        del parts[0]
    return " ".join(f"{count}{unit}" for count, unit in parts[:2] if count)


def format_seconds(seconds: float) -> str:
    """`format_duration` for a number of seconds."""
    return format_duration(timedelta(seconds=seconds))


def format_size(size: int) -> str:
    """Write a number of bytes for people: "900B", "512M", "1.5G"."""
    value, unit = float(size), "B"
    for prefix in _SIZE_PREFIXES:
        if round(abs(value), 1) < 1024:
            break
        value, unit = value / 1024, prefix
    return f"{value:.1f}".removesuffix(".0") + unit


def _times(number: str, factor: int) -> int:
    """Multiply a decimal without the rounding errors of a float."""
    whole, _, fraction = number.partition(".")
    return int(whole + fraction) * factor // int("1" + "0" * len(fraction))
