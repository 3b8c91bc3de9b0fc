"""Runs the Python, TOML and SQL blocks of the README and of every page in docs/.

Each page gets a folder and a database of its own, with $QUEUED_DSN set.

- `tests/docs/settings/PAGE/`, if there is one, is copied into the folder. It has what the page
  takes for granted; its `before.py` and `after.py` run around the page's blocks, in their scope.
- A block whose first line is a file's name (`# app/mail.py`, `# queued.toml`) is written there.
- Every other TOML block must load as a config.
- If there is then a `queued.toml`, a daemon runs on it, which imports its handlers.
- Every other Python block, where `await` is allowed, and every SQL block runs, in order.
- If there are `test_*.py` files, pytest runs them.
- `<!-- not run: the reason -->` before a block leaves it out.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from queued.config.load import load
from tests.docs.pages import DOCS, blocks, write_files

# It needs Django 6, so tests/integrations/test_django.py builds its project from that page.
PAGES = [
    page
    for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
    if blocks(page) and page.name != "django.md"
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, app, dsn):
    setting = Path(__file__).parent / "settings" / page.stem
    if setting.exists():
        shutil.copytree(setting, app.folder, dirs_exist_ok=True)
    write_files(page, app.folder)
    for block in blocks(page):
        if block.language == "toml" and not block.file:
            load(app.write(f"line-{block.line}.toml", block.text))
        elif block.language == "toml":
            tomllib.loads(block.text)
        elif block.language == "python" and block.file:
            compile(block.text, block.file, "exec")

    environment = {"QUEUED_DSN": dsn, "STATE_DIRECTORY": str(app.folder / "state")}
    if app.config.exists():
        app.start(env=environment)

    def python(*arguments, **more):
        command = [sys.executable, "-m", *arguments]
        subprocess.run(command, cwd=app.folder, env=os.environ | environment | more, check=True)

    if any(block.language != "toml" and not block.file for block in blocks(page)):
        python("tests.docs.session", page, PYTHONPATH=str(DOCS.parent))
    if any(app.folder.rglob("test_*.py")):
        python("pytest", "-q")
