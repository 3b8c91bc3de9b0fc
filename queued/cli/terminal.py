"""Printing. Text from a job passes through `visible`, which escapes control characters."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import click

from queued.model.units import format_seconds
from queued.system.printable import visible

_MIN_LAST_COLUMN_WIDTH = 30


def print_out(text: str = "") -> None:
    click.echo(visible(text))


def print_err(text: str) -> None:
    """Prints to stderr, so that stdout holds only what a script reads."""
    click.echo("\n".join(map(visible, text.split("\n"))), err=True)


def print_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=_plain))


def _plain(value: object) -> object:
    from dataclasses import fields, is_dataclass

    if isinstance(value, datetime):
        return value.isoformat()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    raise TypeError(f"{type(value).__name__} has no JSON form")


def table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], right: Collection[str] = ()
) -> str:
    """Aligned columns. On a terminal, a long last one is cut to fit."""
    from shutil import get_terminal_size

    from rich.cells import cell_len, set_cell_size

    lines = [list(headings), *(["-" if c is None else visible(str(c)) for c in r] for r in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        room = get_terminal_size().columns - sum(width + 2 for width in widths[:-1])
        widths[-1] = min(widths[-1], max(room, _MIN_LAST_COLUMN_WIDTH))

    def fitted(cell: str, width: int, heading: str) -> str:
        spare = width - cell_len(cell)
        if spare < 0:
            return set_cell_size(cell, width - 3) + "..."
        return " " * spare + cell if heading in right else cell + " " * spare

    head, *body = ("  ".join(map(fitted, line, widths, headings)).rstrip() for line in lines)
    return "\n".join([click.style(head, bold=True), *body])


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def span(seconds: float | None) -> str | None:
    return None if seconds is None else format_seconds(seconds)


def span_ms(milliseconds: float | None) -> str | None:
    return None if milliseconds is None else span(milliseconds / 1000)


def counted(number: int, noun: str = "job") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(doing: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Shows a bar on stderr, if that is a terminal. Yields the function that advances it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=total)
        yield lambda amount: bar.advance(task, amount)
