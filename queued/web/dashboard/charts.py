"""Lays out the charts, in a box of 100 by 100 that the page stretches."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from heapq import nlargest

from queued.model.units import format_seconds
from queued.store.reports.trends import TrendPoint

_COLOURS = 6  # as many as the style sheet has
_HINTED = 8  # handlers in one hint
_ROUND_TIMES_S = (0.01, 0.1, 0.5, 1, 4, 10, 30, 60, 120, 600, 1800, 3600, 7200, 21600, 86400)

Series = Sequence[Mapping[str, float]]  # for each step, by handler


@dataclass(frozen=True)
class Period:
    words: str
    step: timedelta
    step_words: str
    length: timedelta
    time_format: str  # for the axis


PERIODS = {
    "1h": Period("hour", timedelta(minutes=1), "minute", timedelta(hours=1), "%H:%M"),
    "24h": Period("24 hours", timedelta(hours=1), "hour", timedelta(hours=24), "%a %H:%M"),
    "7d": Period("7 days", timedelta(hours=3), "3 hours", timedelta(days=7), "%-d %b"),
}


@dataclass(frozen=True)
class Shape:
    colour: int  # 0 is for the handlers that have none of their own
    path: str


@dataclass(frozen=True)
class Chart:
    shapes: list[Shape]
    is_lines: bool
    scale: list[str]  # the top, the middle and the bottom
    hints: list[str]  # each step in words


def colours_for(steps: Sequence[TrendPoint], handlers: Sequence[str]) -> dict[str, int]:
    """Gives colours to the most prominent handlers, in name order so that they rarely change."""
    shares: dict[str, float] = defaultdict(float, dict.fromkeys(handlers, 0.0))
    for series in zip(*((s.due, s.completed, s.failed_attempts) for s in steps), strict=True):
        total = sum(sum(values.values()) for values in series)
        for values in series:
            for name, value in values.items():
                shares[name] += value / total
    chosen = sorted(nlargest(_COLOURS, shares, shares.__getitem__))
    return {name: colour for colour, name in enumerate(chosen, 1)}


def bars(times: Sequence[datetime], series: Series, colours: Mapping[str, int]) -> Chart:
    """A stacked bar chart of counts."""
    top = _round_count(max(sum(values.values()) for values in series))
    width = 100 / len(series)
    paths: dict[int, str] = {}
    for place, values in enumerate(series):
        heights: dict[int, float] = {}
        for name, value in values.items():
            colour = colours.get(name, 0)
            heights[colour] = heights.get(colour, 0) + 100 * value / top
        # One failure beside thousands must still be seen.
        stretch = max(1, 1.5 / (sum(heights.values()) or 1))
        floor = 100.0
        for colour, height in sorted(heights.items()):
            floor -= height * stretch
            paths[colour] = paths.get(colour, "") + (
                f"M{(place + 0.12) * width:.2f} {floor:.2f}h{0.76 * width:.2f}"
                f"v{height * stretch:.2f}h{-0.76 * width:.2f}z"
            )
    return Chart(
        [Shape(*each) for each in sorted(paths.items())],
        False,
        _count_scale(top),
        _hints(times, series, _count_text),
    )


def peaks(times: Sequence[datetime], series: Series, colours: Mapping[str, int]) -> Chart:
    """A line chart of each handler's peaks. They fall at different moments, so none is stacked."""
    top = _round_count(_highest(series))
    padded = [{}, *series, {}]
    # A line rises from zero in the step before a backlog, and falls to zero in the step after it.
    grounded = [
        {**dict.fromkeys((*before, *after), 0.0), **values}
        for before, values, after in zip(padded, series, padded[2:], strict=False)
    ]
    hints = _hints(times, series, _count_text)
    return Chart(_line_shapes(grounded, top, colours), True, _count_scale(top), hints)


def lines(times: Sequence[datetime], series: Series, colours: Mapping[str, int]) -> Chart:
    """A line chart of seconds, with gaps where a handler finished nothing."""
    highest = _highest(series)
    top = next((s for s in _ROUND_TIMES_S if s >= highest), math.ceil(highest / 86400) * 86400)
    scale = [format_seconds(top), format_seconds(top / 2), "0"]
    hints = _hints(times, series, format_seconds)
    return Chart(_line_shapes(series, top, colours), True, scale, hints)


def _line_shapes(series: Series, top: float, colours: Mapping[str, int]) -> list[Shape]:
    shapes = []
    for name in sorted({name for values in series for name in values}):
        path, joined = "", False
        for place, values in enumerate(series):
            if name in values:
                point = (
                    f"{(place + 0.5) * 100 / len(series):.2f} {100 - 100 * values[name] / top:.2f}"
                )
                path += f"L{point}" if joined else f"M{point}h0"  # a lone point becomes a dot
            joined = name in values
        shapes.append(Shape(colours.get(name, 0), path))
    return sorted(shapes, key=lambda shape: shape.colour)  # Grey lines go behind the others.


def _highest(series: Series) -> float:
    return max((value for values in series for value in values.values()), default=0)


def _count_scale(top: float) -> list[str]:
    return [_compact(top), _compact(top / 2), "0"]


def _compact(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def _count_text(count: float) -> str:
    return f"{count:,.0f}"


def _round_count(highest: float) -> float:
    unit = 10 ** math.floor(math.log10(max(highest, 1)))
    factors = (2, 4, 6, 8, 10) if unit == 1 else (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
    return float(next(unit * factor for factor in factors if unit * factor >= highest))


def _hints(times: Sequence[datetime], series: Series, write: Callable[[float], str]) -> list[str]:
    return [
        "\n".join(
            [f"{at:%a %-d %b %H:%M} UTC"]
            + [
                f"{name}: {write(values[name])}"
                for name in nlargest(_HINTED, values, values.__getitem__)
            ]
            + ([f"and {len(values) - _HINTED:,} more"] if len(values) > _HINTED else [])
        )
        for at, values in zip(times, series, strict=True)
    ]
