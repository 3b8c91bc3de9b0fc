"""`manage.py queued`, which runs any of queued's commands for this project."""

from __future__ import annotations

import os
import subprocess
import sys
from argparse import REMAINDER, ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from queued.django import project


class Command(BaseCommand):  # type: ignore[misc]
    """The command gets a process of its own, because a daemon holds none of the project's code."""

    help = "Runs a queued command, such as `run` or `status`, on this project's tasks and database."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER, metavar="COMMAND ...")

    def run_from_argv(self, argv: list[str]) -> None:
        """Replaces this process, so that signals and the exit status are the command's own."""
        applied = ArgumentParser(add_help=False, allow_abbrev=False)  # Django has used these.
        applied.add_argument("--settings")
        applied.add_argument("--pythonpath")
        try:
            command, variables = _process(applied.parse_known_args(argv[2:])[1])
        except (CommandError, ImproperlyConfigured) as error:
            self.stderr.write(str(error))
            sys.exit(os.EX_CONFIG)
        if (config := Path(argv[0]).absolute().with_name("queued.toml")).exists():
            variables.setdefault("QUEUED_CONFIG", str(config))
        connections.close_all()
        sys.stdout.flush()
        os.execve(sys.executable, command, variables)

    def handle(self, *args: str, **_: Any) -> str:
        """Serves `call_command`, and returns the output."""
        command, variables = _process(args)
        ended = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True)
        if status := ended.returncode:
            raise CommandError(f"queued exited with status {status}.", returncode=status)
        return ended.stdout


def _process(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    if list(arguments[:1]) == ["dev"]:
        raise CommandError(
            "`queued dev` runs on a private database, and this project's tasks are stored in the "
            "one in its settings. Use `manage.py queued run`."
        )
    return [sys.executable, "-P", "-m", "queued", *arguments], os.environ | project.environment()
