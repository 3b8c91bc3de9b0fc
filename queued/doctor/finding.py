"""What one check has found."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    OK = "ok"
    WARNING = "warning"  # jobs run, at some risk or cost
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Severity
    summary: str
    fix: str | None = None
