"""Reads the configuration's files, and formats the errors found in them."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli

from queued.errors import ConfigError
from queued.system import sandbox
from queued.system.os_text import encodable
from queued.system.printable import visible

Table = Mapping[str, Any]
Key = tuple[str, ...]

TABLES = (
    "database",
    "daemon",
    "log",
    "retention",
    "queues",
    "limits",
    "defaults",
    "handlers",
    "schedules",
)
_MAX_FILE_SIZE = 4 * 1024 * 1024


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_SIZE + 1)
    except OSError as error:
        fix = "let this user read it" if isinstance(error, PermissionError) else "check the path"
        hint = sandbox.for_file(path)
        raise ConfigError(f"{path}: cannot be read ({error.strerror}): {fix}.{hint}") from None
    except UnicodeError:
        raise ConfigError(f"{path}: is not UTF-8 text: save it as UTF-8.") from None
    if "\0" in text:
        raise ConfigError(f"{path}: has NUL characters: save it as UTF-8 text.")
    if len(text) > _MAX_FILE_SIZE:
        raise ConfigError(f"{path}: is larger than 4 MiB: check that it is the right file.")
    return text


def read_toml(path: Path) -> Table:
    try:
        return tomli.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}.{_lookalike(error)}") from None


def _lookalike(error: Exception) -> str:
    """Names the character at the error if it is not ASCII, as one pasted from a page may be."""
    at = getattr(error, "pos", 0)  # tomli has these attributes since 2.1.
    character = getattr(error, "doc", "")[at : at + 1]
    if character.isascii():
        return ""
    name = unicodedata.name(character, "unnamed").lower()
    return f" The character there is U+{ord(character):04X} ({name}): use ASCII outside quotes."


def beside(file: Path, path: str) -> Path:
    """Make absolute a path written in `file`. Symlinks stay: a venv's python is one."""
    return Path(os.path.abspath(file.parent / os.path.expanduser(encodable(path))))


def suggest(wrong: str, choices: Collection[str], otherwise: str = "") -> str:
    """The fix for a name that is not among `choices`."""
    from difflib import get_close_matches  # Producers with a valid config never load it.

    by_lower_case = {choice.lower(): choice for choice in choices}
    for nearest in get_close_matches(wrong.lower(), by_lower_case, n=1):
        return f'did you mean "{by_lower_case[nearest]}"?'
    return otherwise or f"use one of {', '.join(choices)}."


def spell(key: Key) -> str:
    """A key as TOML writes it."""
    return ".".join(part if re.fullmatch(r"[\w-]+", part) else f'"{part}"' for part in key)


class BadSettings(ConfigError):
    """The settings themselves are wrong, so trying again cannot help."""


class Mistakes:
    """Collects what is wrong, so that one run reports all of it."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def add(self, file: Path, key: Key, problem: str) -> None:
        self.add_line(f"{file}: {spell(key)}: {problem}")

    def add_line(self, line: str) -> None:
        self._lines.append(visible(line))

    def table(self, file: Path, key: Key, value: object) -> Table:
        """`value` if it is a table, or else an empty one."""
        if isinstance(value, dict):
            return value
        self.add(file, key, f"must be a table: put its settings under [{spell(key)}].")
        return {}

    def known(self, file: Path, key: Key, table: Table, valid: Collection[str]) -> dict[str, Any]:
        """The entries of `table` that have valid keys."""
        for name, value in table.items():
            if name in valid:
                continue
            is_dotted_name = len(key) == 2 and isinstance(value, dict)
            quoted = (
                f'quote a name that has dots, as in [{key[0]}."{key[1]}.{name}"].'
                if is_dotted_name
                else ""
            )
            self.add(file, (*key, name), f"unknown key: {suggest(name, valid, quoted)}")
        return {name: value for name, value in table.items() if name in valid}

    def raise_any(self) -> None:
        if self._lines:
            raise BadSettings("\n".join(self._lines))
