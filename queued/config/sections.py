"""The tables of a config and its conf.d, each with its file, and the checks that all share."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from queued.config.files import TABLES, Key, Mistakes, Table, read_toml, spell, suggest
from queued.config.settings import Settings
from queued.errors import ConfigError

_NAMED_TABLES = ("queues", "limits", "handlers", "schedules")
_MAX_NAME_LENGTH = 200

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Section:
    """One table, and where it was written."""

    file: Path
    key: Key
    table: Table
    beside: Path | None = None  # the file that its paths are relative to, if not its own


class Sections:
    """Collects the tables, and records each mistake in them with its place."""

    def __init__(self, path: Path, *, has_file: bool) -> None:
        self.path = path
        self.has_file = has_file
        self.mistakes = Mistakes()
        self.document = self.mistakes.known(
            path, (), read_toml(path) if self.has_file else {}, TABLES
        )
        self.named: dict[str, dict[str, Section]] = {kind: {} for kind in _NAMED_TABLES}
        self.every_file_parsed = True

    def read_drop_ins(self) -> list[Path]:
        folder = self.path.parent / "conf.d"
        try:
            # Not `glob`, which takes a folder that it may not read for an empty one.
            names = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise ConfigError(
                f"{folder}: cannot be read ({error.strerror}): let this user read it."
            ) from None
        # Editors keep their locks and backups under names that start with a dot.
        files = [folder / n for n in names if n.endswith(".toml") and not n.startswith(".")]
        for file in files:
            try:
                document = self.mistakes.known(file, (), read_toml(file), TABLES)
            except ConfigError as error:
                self.mistakes.add_line(str(error))
                self.every_file_parsed = False
                continue
            for table in document:
                if table not in _NAMED_TABLES:
                    fix = (
                        "conf.d adds queues, limits, handlers and schedules: "
                        f"move it to {self.path}."
                    )
                    self.mistakes.add(file, (table,), fix)
            self.collect(file, document)
        return files

    def collect(self, file: Path, document: Table) -> None:
        for kind, sections in self.named.items():
            for name, table in self.mistakes.table(file, (kind,), document.get(kind, {})).items():
                key = (kind, name)
                self.check_name(file, key)
                if not isinstance(table, dict):
                    self.mistakes.add(file, key, f"must be under a name, such as [{kind}.NAME].")
                elif name in sections:
                    first = sections[name].file
                    self.mistakes.add(file, key, f"is also in {first}: remove or rename one.")
                else:
                    sections[name] = Section(file, key, table)

    def check_name(self, file: Path, key: Key) -> None:
        name = key[-1]
        if not (0 < len(name) <= _MAX_NAME_LENGTH and name.isprintable()) or name != name.strip():
            rule = f"1 to {_MAX_NAME_LENGTH} printable characters, with no space at either end"
            self.mistakes.add(file, key, f"a name must be {rule}.")

    def section(self, name: str) -> Section:
        table = self.mistakes.table(self.path, (name,), self.document.get(name, {}))
        return Section(self.path, (name,), table)

    def validate(self, model: type[S], section: Section, **fallbacks: Any) -> S:
        """Returns the section's valid settings over `fallbacks`, and records the invalid ones."""
        values = self.mistakes.known(section.file, section.key, section.table, model.file_keys())
        context = {"file": section.beside or section.file}
        try:
            return model.model_validate(fallbacks | values, context=context)
        except ValidationError as invalid:
            for error in invalid.errors():
                key = str(error["loc"][0])
                problem = error["msg"].removeprefix("Value error, ")
                self.mistakes.add(section.file, (*section.key, key), problem)
                del values[key]
        return model.model_validate(fallbacks | values, context=context)

    def require_one(self, section: Section, usual: str, other: str, example: str) -> None:
        if usual in section.table and other in section.table:
            self.mistakes.add(section.file, section.key, f"has both {usual} and {other}: keep one.")
        elif usual not in section.table and other not in section.table:
            problem = f"needs {usual} or {other}: add a line such as {example}."
            self.mistakes.add(section.file, section.key, problem)

    def require_defined(
        self, kind: str, name: str, section: Section, key: str, tasks: Collection[str] = ()
    ) -> None:
        names = [*self.named[kind], *tasks]
        # The name may well be in a file that did not parse.
        if name not in names and self.every_file_parsed:
            fix = suggest(name, names, f"add a [{spell((kind, name))}] table.")
            problem = f'no {kind.removesuffix("s")} is named "{name}": {fix}'
            self.mistakes.add(section.file, (*section.key, key), problem)
