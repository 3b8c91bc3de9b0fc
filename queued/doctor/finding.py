"""What one check has found."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    """How serious a finding is."""

    OK = "ok"
    WARNING = "warning"  # jobs run, at some risk or cost
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    """The result of one check, with the fix if something is wrong."""

    check: str
    verdict: Severity
    summary: str
    fix: str | None = None
