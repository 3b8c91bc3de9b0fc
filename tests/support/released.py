"""Earlier releases, taken from this repository's history."""

import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path

COMMITS = {1: "f3ef71e", 2: "215895e"}  # by the version of their schema


class Released:
    def __init__(self, folder, paths=("queued",), *, version=1):
        self.folder = folder
        self.env = {"PYTHONPATH": str(folder)}  # makes `python -m queued` run the release
        archive = subprocess.check_output(
            ["git", "archive", COMMITS[version], *paths], cwd=Path(__file__).parents[2]
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

    @cached_property
    def schema(self):
        """The SQL that creates the release's schema."""
        return subprocess.check_output(
            [sys.executable, "-m", "queued", "migrate", "--sql"],
            cwd=self.folder,
            env={**os.environ, **self.env, "QUEUED_DSN": "dbname=unused"},
            text=True,
        )
