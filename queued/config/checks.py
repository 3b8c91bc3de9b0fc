"""Validators for settings. Each parses a TOML value, or raises an error that shows the fix."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import PlainValidator, ValidationInfo

from queued.config.files import beside, suggest
from queued.model.units import MAX_DURATION, format_duration, parse_duration, parse_size, with_unit
from queued.system import sandbox
from queued.system.os_text import encodable

_DOTTED_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
# A module's name comes from its file, so it need not be a Python identifier.
_MODULE = r"[\w-]+(?:\.[\w-]+)*"
_IMPORT_PATH = rf"{_MODULE}:{_DOTTED_NAME}"


@dataclass(frozen=True)
class RateLimit:
    count: int
    window: timedelta


def plain(read: Callable[[Any], object], *, off: str | None = None) -> PlainValidator:
    """Check a setting with `read`. The word `off` stands for None."""

    def check(value: object) -> object:
        if off and (value is None or (isinstance(value, str) and value.strip().lower() == off)):
            return None
        try:
            return read(value)
        except ValueError as error:
            raise ValueError(f'{error} "{off}" is allowed too.' if off else str(error)) from None

    return PlainValidator(check)


def located(read: Callable[[Any, Path], object]) -> PlainValidator:
    """Check a setting with `read`, which also gets the file that it was written in."""

    def check(value: object, info: ValidationInfo) -> object:
        return read(value, info.context["file"] if info.context else Path("queued.toml"))

    return PlainValidator(check)


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("must be text in quotes, and not empty.")
    return value.strip()


def tenant(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= 200 or {"\0", "\x1f"} & set(value):
        raise ValueError("must be text of 1 to 200 characters, without NUL or U+001F.")
    return value


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, without quotes.")
    return value


def whole_number(minimum: int, maximum: int = 2**31 - 1) -> Callable[[object], int]:
    def read(value: object) -> int:
        if type(value) is not int or not minimum <= value <= maximum:
            raise ValueError(f"must be a whole number from {minimum} to {maximum}, without quotes.")
        return value

    return read


def one_of(*words: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (word := text(value).lower()) not in words:
            raise ValueError(f"cannot be {value!r}: {suggest(word, words)}")
        return word

    return read


def duration(least: str = "0s") -> Callable[[object], timedelta]:
    def read(value: object) -> timedelta:
        length = _duration(value)
        if length < parse_duration(least):
            raise ValueError(f"is {format_duration(length)}: make it at least {least}.")
        return length

    return read


def _duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if isinstance(value, str):
        return parse_duration(with_unit(value))
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('must be a number of seconds, or text such as "5m".')
    if not 0 <= value <= MAX_DURATION.total_seconds():
        raise ValueError("must be from 0 seconds to 100 years.")
    return timedelta(seconds=value)


def memory_size(value: object) -> int:
    size = value if type(value) is int else parse_size(text(value))
    if not 2**20 <= size <= 2**50:
        raise ValueError('must be from 1M to 1024T: write it with its unit, such as "512M".')
    return size


def output_size(value: object) -> int:
    size = value if type(value) is int else parse_size(text(value))
    if not 2**10 <= size <= 2**24:
        raise ValueError('must be from 1K to 16M, such as "64K", or "none".')
    return size


def rate_limit(value: object) -> RateLimit:
    if isinstance(value, RateLimit):
        return value
    match = re.fullmatch(r"([1-9][0-9]{0,8})\s*/\s*(.+)", str(value).strip())
    if not match:
        raise ValueError('must be a count of starts and a duration, such as "100/1m".')
    count, window = match.groups()
    return RateLimit(int(count), duration("1ms")(f"1{window}" if window.isalpha() else window))


def import_path(value: object) -> str:
    name = text(value)
    if not re.fullmatch(_IMPORT_PATH, name) or ".py:" in name:
        dotted = ":".join(name.replace(".py:", ".").replace("/", ".").rsplit(".", 1))
        example = dotted if re.fullmatch(_IMPORT_PATH, dotted) else "app.mail:send_welcome"
        raise ValueError(f'must be a module, a colon and a name, such as "{example}".')
    return name


def import_paths(value: object) -> tuple[str, ...]:
    return tuple(map(import_path, _texts(value, '["app.jobs:request_scope"]')))


def celery_app(value: object) -> str:
    name = text(value)
    if not re.fullmatch(f"{_MODULE}|{_IMPORT_PATH}", name) or name.endswith(".py"):
        raise ValueError('must be what `celery -A` takes, such as "proj" or "proj.celery:app".')
    return name


def module_names(value: object) -> tuple[str, ...]:
    names = tuple(name.strip() for name in _texts(value, '["shop.tasks"]'))
    for name in names:
        if not re.fullmatch(_MODULE, name) or name.endswith(".py"):
            raise ValueError(f'{name!r} is not the name of a module, such as "shop.tasks".')
    return tuple(dict.fromkeys(names))


def settings_module(value: object) -> str:
    if not re.fullmatch(_MODULE, name := text(value)) or name.endswith(".py"):
        raise ValueError(f'{name!r} is not the name of a module, such as "mysite.settings".')
    return name


def exception_names(value: object) -> tuple[str, ...]:
    names = tuple(name.strip() for name in _texts(value, '["ConnectionError"]'))
    for name in names:
        if not re.fullmatch(_DOTTED_NAME, name):
            raise ValueError(f'{name!r} is not a class name, such as "smtplib.SMTPException".')
    return names


def environment(value: object) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError('must be a table, such as { APP_ENV = "prod" }.')
    for name, content in value.items():
        if not name or "=" in name or "\0" in name:
            raise ValueError('has a name that is empty or holds "=" or NUL: rename it.')
        if not isinstance(content, str) or "\0" in content:
            raise ValueError(f"the value of {name} must be text in quotes, without NUL.")
    return dict(value)


def payload(value: object) -> object:
    try:
        encoded = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("JSON has no dates, times, nan or inf: put them in quotes.") from None
    if "\\u0000" in encoded.replace("\\\\", ""):
        raise ValueError("PostgreSQL cannot store a NUL character: remove it.")
    return value


def time_zone(value: object) -> str:
    name = text(value)
    if name.upper() == "UTC":
        return "UTC"
    try:
        return ZoneInfo(name).key
    except (LookupError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in sorted(available_timezones())}
    if name.lower() in zones:
        return zones[name.lower()]
    fix = suggest(name, zones.values(), 'use a name from tzdata, such as "Europe/Madrid".')
    raise ValueError(f"{name!r} is not a time zone that this host knows: {fix}")


def path(value: object, file: Path) -> Path:
    return beside(file, str(value) if isinstance(value, Path) else text(value))


def paths(value: object, file: Path) -> tuple[Path, ...]:
    return tuple(beside(file, item) for item in _texts(value, '["/srv/app"]'))


def folder(value: object, file: Path) -> Path:
    if not os.path.isdir(found := path(value, file)):
        problem = f"{found} is not a folder that this user can see: check the path."
        raise ValueError(problem + sandbox.for_code(found))
    return found


def interpreter(value: object, file: Path) -> Path:
    found = path(value, file)
    program = shutil.which(found) or ("/" not in str(value) and shutil.which(encodable(str(value))))
    if not program:
        raise ValueError(
            f"{found} is not a program that this user can run: "
            "name a Python interpreter, such as a virtual environment's bin/python."
            + sandbox.for_file(found)
        )
    return Path(program).absolute()


def command(value: object, file: Path) -> tuple[str, ...]:
    words = _texts(value, '["php", "job.php"], since no shell splits it')
    if not words or not words[0].strip():
        raise ValueError("must start with the program to run.")
    # A bare name is for $PATH to find.
    program = str(beside(file, words[0])) if "/" in words[0] else encodable(words[0])
    return (program, *words[1:])


def _texts(value: object, example: str) -> tuple[str, ...]:
    if isinstance(value, list | tuple):
        items = tuple(str(item) if isinstance(item, Path) else item for item in value)
        if all(isinstance(item, str) and "\0" not in item for item in items):
            return items
    raise ValueError(f"must be a list of quoted texts, such as {example}.")
