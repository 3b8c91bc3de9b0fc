"""Checks the fields of a cron line, and rewrites common spellings that the parser lacks."""

from __future__ import annotations

import re
from typing import NamedTuple

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_SUNDAY = 7  # It is also 0.


class Field(NamedTuple):
    """One of the five fields."""

    name: str
    values: range
    unit: str  # of the `every` that a long step stands for
    words: tuple[str, ...] = ()

    @property
    def allowed(self) -> str:
        numbers = f"{self.values[0]} to {self.values[-1]}"
        return (
            f"{numbers} or {self.words[0][:3]} to {self.words[-1][:3]}" if self.words else numbers
        )

    def normalized(self, text: str) -> str:
        """The field as the parser takes it. What is valid already is not changed."""
        if text == "?" and self.name in ("day", "weekday"):
            return "*"
        text = re.sub(r"[A-Za-z]{4,}", lambda word: self._abbreviated(word[0]), text)
        return ",".join(map(self._term, text.split(",")))

    def _abbreviated(self, word: str) -> str:
        return word[:3] if any(each.startswith(word.lower()) for each in self.words) else word

    def _number(self, text: str) -> int | None:
        names = {word[:3]: value for word, value in zip(self.words, self.values, strict=False)}
        number = int(text) if text.isdecimal() else names.get(text.lower())
        if self.name == "weekday" and number == _SUNDAY:
            return number
        return number if number in self.values else None

    def _term(self, term: str) -> str:
        span, slash, step = term.partition("/")
        if step.isdecimal() and int(step) > len(self.values):
            raise ValueError(
                f"has a step of {step}, but the {self.name} field starts again after "
                f'{len(self.values)}: in place of cron, write every = "{step}{self.unit}".'
            )
        start, _, end = span.partition("-")
        first, last = self._number(start), self._number(end)
        if first is None or last is None or first <= last:
            return term
        if self.name == "weekday" and last == 0:
            return f"{first}-{_SUNDAY}{slash}{step}"
        wrapped = [*range(first, self.values.stop), *range(self.values.start, last + 1)]
        if slash:
            values = ",".join(map(str, wrapped[:: int(step) or 1 if step.isdecimal() else 1]))
            raise ValueError(
                f"has a step in a range that wraps around: list each {self.name}, as in {values}."
            )
        if self.name == "weekday":
            return ",".join(map(str, wrapped))
        return f"{first}-{self.values[-1]},{self.values[0]}-{last}"


FIELDS = (
    Field("minute", range(60), "m"),
    Field("hour", range(24), "h"),
    Field("day", range(1, 32), "d"),
    Field("month", range(1, 13), " months", tuple(_MONTHS.split())),
    Field("weekday", range(7), "d", tuple(_WEEKDAYS.split())),
)
