"""A handler's `env_file`. A value is expanded as a shell would expand it, or else refused."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from queued.config.files import read_text
from queued.errors import ConfigError

#: The daemon's own variables, which handlers neither inherit nor can copy in an `env_file`.
HIDDEN_FROM_HANDLERS = {
    "CREDENTIALS_DIRECTORY",
    "JOURNAL_STREAM",
    "NOTIFY_SOCKET",
    "PGPASSFILE",
    "PGPASSWORD",
    "PGSERVICEFILE",
    "PGSSLKEY",
    "PGSSLPASSWORD",
    "QUEUED_DSN",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
}
_MAX_LINES_NAMED = 20
_SYNTAX = "write NAME=value, and close every quote."
_LITERAL = "put the value in single quotes to keep it as written."
_DOUBLE_QUOTED = re.compile(r'"((?:\\.|[^"\\])*)"', re.DOTALL)
_SPECIAL = re.compile(
    r"""\\(?P<escaped>.)
    | \$(?P<bare>[A-Za-z_]\w*)
    | \$\{(?P<braced>[A-Za-z_][\w.]*)(?:(?P<operator>:?-)(?P<default>[^}$`\\'"]*))?\}
    | \$[\w{(\[$!?#*@-] | `""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


def read_env_file(path: Path) -> dict[str, str]:
    """The file's variables. Errors name a line and never quote it: it may hold a secret."""
    variables: dict[str, str] = {}
    inherited = {k: v for k, v in os.environ.items() if k not in HIDDEN_FROM_HANDLERS}
    known = ChainMap(variables, inherited)
    bad_lines: dict[str, list[str]] = {}
    for binding in parse_stream(StringIO(read_text(path))):
        source, line = binding.original
        try:
            if binding.key and binding.value is not None and "=" not in binding.key:
                written = source.partition("=")[2].lstrip(" \t")
                variables[binding.key] = _value(written, binding.value, known)
            elif binding.error or binding.key:
                raise ValueError(_SYNTAX)
        except ValueError as problem:
            # The parser counts the blank lines before an entry as part of it.
            line += source.removesuffix(source.lstrip()).count("\n")
            bad_lines.setdefault(str(problem), []).append(str(line))
    if bad_lines:
        found = (f"line {', '.join(at[:_MAX_LINES_NAMED])}: {p}" for p, at in bad_lines.items())
        raise ConfigError(f"{path}: {' Also '.join(found)}")
    return variables


def _value(written: str, parsed: str, known: Mapping[str, str]) -> str:
    """Quoted values are read from `written`, because the parser's escapes are not a shell's."""
    if written.startswith("'"):
        literal = written[1:].partition("'")[0]
        if literal.endswith("\\"):
            raise ValueError("a backslash cannot escape a single quote: use double quotes.")
        return literal
    if quoted := _DOUBLE_QUOTED.match(written):
        return _expand(quoted[1], known)
    if written.startswith('"'):
        raise ValueError(_SYNTAX)
    if "\\" in parsed:
        raise ValueError(f"has a backslash outside quotes: {_LITERAL}")
    return _expand(re.sub(r"(^|:)~(?=/|$)", r"\1${HOME}", parsed), known)


def _expand(text: str, known: Mapping[str, str]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if escaped := match["escaped"]:
            return _unescape(escaped)
        name = match["bare"] or match["braced"]
        if not name:
            raise ValueError(f"has a $ or a backquote that only a shell can expand: {_LITERAL}")
        value = known.get(name)
        if match["operator"] and (value is None or (not value and match["operator"] == ":-")):
            return match["default"]
        if value is None:
            raise ValueError(
                "uses a variable that is not set for handlers: set it on an earlier line, "
                f"write ${{NAME:-default}}, or {_LITERAL}"
            )
        return value

    return _SPECIAL.sub(replacement, text)


def _unescape(character: str) -> str:
    if character in "abfnrtv'":
        raise ValueError(
            r"has an escape such as \n, which shells and dotenv libraries read differently: "
            f"type the character itself, such as a line break, or {_LITERAL}"
        )
    if character == "\n":
        return ""
    return character if character in '$`"\\' else f"\\{character}"
