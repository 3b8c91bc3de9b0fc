"""The steps of `queued install`. Each keeps what exists, and reports what it changed."""

from __future__ import annotations

import pwd
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import queued
from queued.config.locate import SYSTEM_CONFIG, configured_dsn, names_django
from queued.config.private import PORT
from queued.config.state_dirs import SYSTEM_STATE_DIR
from queued.errors import InvalidValue, QueuedError
from queued.service.unit import Unit
from queued.store.admin import provision

DEFAULT_USER = "queued"
_LOCAL_UNITS = Path("/etc/systemd/system")
_PACKAGED_UNITS = Path("/lib/systemd/system")
_PACKAGED_PROGRAM = "/usr/bin/queued"
_PACKAGED_PREFIX = "/usr/lib/queued"
# -I keeps the working directory and the user's site-packages off the path.
_PROGRAM = [sys.executable, "-I", "-m", "queued"]


def _shipped(path: str) -> Path:
    """Finds a data file: inside the package in a wheel, and beside it in a checkout."""
    package = Path(queued.__file__).parent
    return package / "data" / path if (package / "data").is_dir() else package.parent / path


def _run(command: list[str], failure: str, **options: Any) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, cwd="/", **options)
    except OSError as error:
        raise QueuedError(f"{failure} ({command[0]}: {error.strerror}).") from None
    if done.returncode:
        raise QueuedError(f"{failure} ({' '.join(done.stderr.split())[-500:]}).")
    return str(done.stdout)


def _write(path: Path, text: str) -> str:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    except OSError as error:
        raise QueuedError(f"Cannot write {path} ({error.strerror}).") from None
    return f"Wrote {path}."


def current_user() -> str:
    unit = Unit.of(SYSTEM_CONFIG)
    return unit.user if unit else DEFAULT_USER


def create_user(name: str) -> Iterator[str]:
    try:
        pwd.getpwnam(name)
    except KeyError:
        if name != DEFAULT_USER:
            raise InvalidValue(f"--user: there is no user {name!r}: create it first.") from None
        home = ["--home-dir", str(SYSTEM_STATE_DIR), "--no-create-home"]
        command = ["useradd", "--system", "--user-group", *home, "--shell", "/usr/sbin/nologin"]
        _run([*command, name], "Cannot create the user")
        yield f"Created the user {name}."


def write_units(user: str) -> Iterator[str]:
    if sys.prefix == _PACKAGED_PREFIX:
        if user != current_user():
            for unit in sorted(_PACKAGED_UNITS.glob("queued*.service")):
                drop_in = _LOCAL_UNITS / f"{unit.name}.d/user.conf"
                yield _write(drop_in, f"[Service]\nUser={user}\n")
    else:
        _require_runnable(user)
        program = shlex.join(_PROGRAM).replace("%", "%%")
        for unit in sorted(_shipped("systemd").glob("*.service")):
            text = unit.read_text().replace(_PACKAGED_PROGRAM, program)
            text = text.replace(f"\nUser={DEFAULT_USER}\n", f"\nUser={user}\n")
            yield _write(_LOCAL_UNITS / unit.name, re.sub("Documentation=man:.*\n", "", text))
    if Path("/run/systemd/system").is_dir():
        _run(["systemctl", "daemon-reload"], "systemd did not read the units")


def _require_runnable(user: str) -> None:
    fix = "Install it in a virtual environment such as /opt/queued"
    if any(path.startswith(("/tmp/", "/var/tmp/")) for path in (sys.prefix, queued.__file__)):
        raise QueuedError(f"A service cannot see a queued that is in a temporary folder. {fix}.")
    try:
        _run([*_PROGRAM, "--version"], f"The user {user} cannot run this queued", **_as(user))
    except QueuedError as error:
        raise QueuedError(f"{error} {fix}, or name its owner with --user.") from None


def _as(user: str) -> dict[str, Any]:
    return {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []}


def write_config() -> Iterator[str]:
    if not SYSTEM_CONFIG.exists():
        yield _write(SYSTEM_CONFIG, _shipped("etc/queued/queued.toml").read_text())
        (SYSTEM_CONFIG.parent / "conf.d").mkdir(exist_ok=True)


def create_database(user: str) -> Iterator[str]:
    """Creates the default database on this host. It never creates one that a DSN names."""
    unit = Unit.of(SYSTEM_CONFIG)
    if (
        configured_dsn(SYSTEM_CONFIG)
        or names_django(SYSTEM_CONFIG)
        or (unit and (unit.dsn_credential() or "QUEUED_DSN" in unit.environment))
    ):
        return
    fix = f"Start PostgreSQL, or set database.dsn in {SYSTEM_CONFIG}; then run `queued install`."
    if not shutil.which("psql") or "postgres" not in {entry.pw_name for entry in pwd.getpwall()}:
        raise QueuedError(f"This host has no PostgreSQL server. {fix}")
    psql = ["psql", "-XqAt", f"--port={PORT}", "--set=ON_ERROR_STOP=1", f"--set=role={user}"]
    try:
        told = _run(psql, "No database was made", input=provision.SCRIPT, **_as("postgres"))
    except QueuedError as error:
        raise QueuedError(f"{error} {fix}") from None
    yield from told.splitlines()


def migrate(user: str) -> Iterator[str]:
    # Where systemd knows the service's user, the command switches to it by itself.
    options = {} if Unit.of(SYSTEM_CONFIG) else _as(user)
    command = [*_PROGRAM, "migrate", "--config", str(SYSTEM_CONFIG)]
    yield from _run(command, "The schema is not ready", **options).splitlines()
