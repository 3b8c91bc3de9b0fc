"""Finds the scripts that commands name, and that do not exist."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from queued.config.files import spell
from queued.config.settings import Config
from queued.system.os_text import encodable

_SCRIPT = re.compile(r"[^-\s][^=\s]*\.(php|phar|[cm]?js|ts|py|rb|pl|sh|jar)")


def missing_scripts(config: Config) -> Iterator[str]:
    """A warning for each. It is no error, since only the program knows what its arguments mean."""
    for handler in config.handlers.values():
        script = next(filter(_SCRIPT.fullmatch, handler.command or ()), None)
        if handler.command and script and script != handler.command[0]:
            path = os.path.join(handler.directory, script)
            if not os.path.exists(encodable(path)):
                key = spell(("handlers", handler.name, "command"))
                yield f"{handler.source}: {key}: the script {path} does not exist."
