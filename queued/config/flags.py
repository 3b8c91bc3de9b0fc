"""What the command line, or `manage.py queued`, adds to the config."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

# `manage.py queued` names its settings module and its import path in these.
DJANGO_VARIABLE = "QUEUED_DJANGO"
DJANGO_PATH_VARIABLE = "QUEUED_DJANGO_PATH"


def _django_path() -> tuple[Path, ...]:
    folders = os.environ.get(DJANGO_PATH_VARIABLE, "").split(os.pathsep)
    return tuple(Path(each) for each in folders if each)


@dataclass(frozen=True)
class Flags:
    """If these name tasks, there need be no config file."""

    tasks: tuple[str, ...] = ()
    concurrency: int | None = None  # of every queue
    celery: str | None = None
    django: str | None = field(default_factory=lambda: os.environ.get(DJANGO_VARIABLE))
    python_path: tuple[Path, ...] = field(default_factory=_django_path)

    @property
    def task_sources(self) -> tuple[str, ...]:
        return (*self.tasks, *filter(None, [self.django, self.celery]))

    def replace_file(self, path: Path) -> bool:
        """Whether these stand in for a config that does not exist."""
        return bool(self.task_sources) and not os.path.lexists(path)
