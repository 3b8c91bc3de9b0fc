"""Runs the chosen sections. Tables go to stdout and progress to stderr."""

import argparse
import os
import platform
import signal
import sys
import time
import traceback
from pathlib import Path

from . import (
    celery_apps,
    command_line,
    debounce,
    drains,
    features,
    groups,
    idle,
    lasting_keys,
    obstacles,
    persistent,
    preload,
    producers,
    reactions,
    schedules,
    side_by_side,
    steady,
    steps,
    tasks,
    tenants,
    upgrade,
    web,
    workflows,
    workloads,
)
from .chart import bar_chart
from .install import BUILD, ROOT
from .lab import Lab
from .results import Results
from .tables import number, table

MODULES = (
    drains,
    side_by_side,
    producers,
    obstacles,
    reactions,
    workloads,
    tenants,
    tasks,
    persistent,
    celery_apps,
    preload,
    idle,
    command_line,
    web,
    features,
    lasting_keys,
    groups,
    debounce,
    schedules,
    steps,
    workflows,
    steady,
    upgrade,
)
SECTIONS = {section.name: section for module in MODULES for section in module.SECTIONS}


def build_parser():
    parser = argparse.ArgumentParser(
        prog="make bench ARGS=",
        description="Exits with 1 if a row could not be measured; a missed target is only shown.",
    )
    add = parser.add_argument
    add(
        "choices",
        nargs="*",
        metavar="SECTION[:TEXT]",
        help=f"all by default; TEXT picks the rows whose names have it. {', '.join(SECTIONS)}",
    )
    add("--skip", action="append", default=[], metavar="SECTION[:TEXT]", help="leave these out")
    add("--scale", type=float, default=1, help="multiplies sizes; has a results file of its own")
    add("--rounds", type=int, default=3, help="interleaved; the median counts (default: 3)")
    add("--limit", type=float, default=300, help="seconds for one wait or command (default: 300)")
    add("--list", action="store_true", help="only name the rows")
    add("--report", action="store_true", help="only print the stored results")
    add(
        "--chart",
        nargs="?",
        type=Path,
        const=ROOT / "docs" / "drain.svg",
        metavar="FILE",
        help="only draw the stored rates of 30 handlers (default: docs/drain.svg)",
    )
    return parser


def matching(parser, choices):
    """The (section, row) names that the choices stand for."""
    names = set()
    for choice in choices:
        section, _, text = choice.partition(":")
        rows = SECTIONS[section].rows if section in SECTIONS else []
        found = {(section, row.name) for row in rows if text.lower() in row.name.lower()}
        if not found:
            parser.error(f"no row matches {choice!r}; --list names them")
        names |= found
    return names


def measure(section, rows, options, results):
    """Return whether every row could be measured."""
    failed = set()
    # A server for each section, so that one's huge tables are no burden on the next.
    with Lab.open(options.scale, options.limit) as lab:
        machine = (
            f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()},"
            f" PostgreSQL {lab.execute('show server_version')}, fsync {lab.execute('show fsync')}"
        )
        for turn in range(options.rounds):
            for row in rows:
                if row.name in failed or (row.once and turn):
                    continue
                began = time.monotonic()
                try:
                    sample = row.measure(lab)
                except Exception as error:
                    traceback.print_exc()
                    failed.add(row.name)
                    news = f"{type(error).__name__}: {error}".splitlines()[0]
                    results.record(section.name, row.name, machine, error=news)
                else:
                    news = "; ".join(f"{number(value)} {name}" for name, value in sample.items())
                    results.record(section.name, row.name, machine, sample)
                took = f"round {turn + 1}, {time.monotonic() - began:.1f} s"
                print(f"{section.name}: {row.name}: {news} ({took})", file=sys.stderr)
    return not failed


def draw(path, results):
    section = SECTIONS[drains.CHARTED]
    medians = {row.name: results.medians(section.name, row.name) for row in section.rows}
    if missing := [name for name, figures in medians.items() if not figures]:
        sys.exit(f"Run {section.name} first: it has no rate for {'; '.join(missing)}.")
    path.parent.mkdir(exist_ok=True)
    path.write_text(bar_chart({name: figures["jobs/s"] for name, figures in medians.items()}))


def main():
    parser = build_parser()
    options = parser.parse_intermixed_args()
    if min(options.scale, options.rounds, options.limit) <= 0:
        parser.error("--scale, --rounds and --limit must be above zero")
    chosen = matching(parser, options.choices or SECTIONS) - matching(parser, options.skip)
    suffix = "" if options.scale == 1 else f"-scale-{options.scale:g}"
    results = Results(BUILD / f"results{suffix}.json")
    if options.chart:
        return draw(options.chart, results)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers are stopped too
    if options.scale != 1:
        print(f"Sizes are {options.scale:g} times those named.\n")
    status = 0
    for section in SECTIONS.values():
        rows = [row for row in section.rows if (section.name, row.name) in chosen]
        if options.list:
            print("".join(f"{section.name}:{row.name}\n" for row in rows), end="")
        elif rows:
            if not options.report and not measure(section, rows, options, results):
                status = 1
            print(table(section, results), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
