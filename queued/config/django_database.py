"""Asks a Django project for its database, in a child, since the daemon imports none of its code."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path

from queued.config.env_file import read_env_file
from queued.config.sections import Sections
from queued.config.settings import DaemonSettings, Handler
from queued.errors import QueuedError
from queued.system.printable import visible

_TIMEOUT_S = 60
_PROGRAM = (
    "import sys; del sys.path[0]; from queued.django import project; "
    "sys.path[:0] = sys.argv[1:]; project.print_database()"
)


def ask_project(config: Path) -> tuple[str, str]:
    """The DSN and the schema in the settings, which are read as a worker would read them."""
    sections = Sections(config, has_file=True)
    daemon = sections.validate(DaemonSettings, sections.section("daemon"))
    defaults = sections.validate(Handler, sections.section("defaults"), name="", source=config)
    sections.mistakes.raise_any()
    directory = defaults.directory if "directory" in defaults.model_fields_set else config.parent
    variables = {
        **os.environ,
        **(read_env_file(defaults.env_file) if defaults.env_file else {}),
        **defaults.env,
        "DJANGO_SETTINGS_MODULE": str(daemon.django),
        "QUEUED_DSN": "dbname=unknown",  # Settings that make a client must not ask in their turn.
    }
    command = [daemon.python, "-c", _PROGRAM, directory, *daemon.python_path, config.parent]
    try:
        ended = subprocess.run(
            list(map(str, command)),
            cwd=directory,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        cause = f"it had not answered after {_TIMEOUT_S} s"
    except OSError as error:
        cause = str(error)
    else:
        if not ended.returncode and ended.stdout:
            dsn, schema = json.loads(ended.stdout)
            return dsn, schema
        cause = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    problem = f"cannot read the database from {daemon.django}: {cause.rstrip('.')}."
    raise QueuedError(visible(f"{config}: daemon.django: {problem}"))
