"""A handler's `env_file`."""

from __future__ import annotations

from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from queued.config.files import read_text
from queued.errors import ConfigError


def read_env_file(path: Path) -> dict[str, str]:
    """The file's variables. Errors name a line and never quote it: it may hold a secret."""
    variables: dict[str, str] = {}
    bad_lines = []
    for binding in parse_stream(StringIO(read_text(path))):
        if binding.key and binding.value is not None and "=" not in binding.key:
            # ${NAME} sees earlier lines only. The daemon's environment holds its credentials.
            parts = parse_variables(binding.value)
            variables[binding.key] = "".join(part.resolve(variables) for part in parts)
        elif binding.error or binding.key:
            # The parser counts the blank lines before an entry as part of it.
            source, line = binding.original
            bad_lines.append(str(line + source.removesuffix(source.lstrip()).count("\n")))
    if bad_lines:
        raise ConfigError(
            f"{path}: line {', '.join(bad_lines[:20])}: write NAME=value, and close every quote."
        )
    return variables
