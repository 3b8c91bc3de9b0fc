"""Advice on `preload`, from how the handlers loaded."""

from __future__ import annotations

from collections.abc import Iterator

from queued.config.settings import Config
from queued.doctor.finding import Finding, Severity
from queued.supervisor import LoadReport

_SLOW_LOAD_S = 2.0


def advice(config: Config, reports: list[LoadReport]) -> Iterator[Finding]:
    for report in reports:
        names, handler = ", ".join(report.handlers), config.handlers[report.handlers[0]]
        if report.lost_threads:
            yield Finding(
                "preload",
                Severity.WARNING,
                f"Importing {names} starts threads that do not run in the workers: "
                f"{', '.join(report.lost_threads)}.",
                "If jobs need them, start them on first use or with os.register_at_fork.",
            )
        if handler.call and not handler.preload and report.seconds >= _SLOW_LOAD_S:
            yield Finding(
                "preload",
                Severity.WARNING,
                f"Each new worker takes {report.seconds:.1f} s to load {names}.",
                "Set preload = true, to import once and share that memory among the workers.",
            )
