"""Root becomes the service's user before it touches the service's config.

PostgreSQL then sees the role that it knows, handlers never run as root, and no file is left that
the service cannot write.
"""

from __future__ import annotations

import grp
import os
import pwd
from contextlib import suppress
from pathlib import Path

from queued.config.files import read_text
from queued.config.locate import configured_dsn
from queued.errors import ConfigError
from queued.service.unit import Unit

_CLONE_NEWNS = 0x20000


def assume(config: Path, *, with_database: bool, with_sandbox: bool) -> None:
    """Becomes the service's user, if one of queued's units runs this config."""
    if not (unit := Unit.of(config)):
        return
    for name, value in {**unit.environment, "STATE_DIRECTORY": str(unit.state_dir)}.items():
        os.environ.setdefault(name, value)
    os.environ["QUEUED_CONFIG"] = str(config)
    if with_database and (credential := unit.dsn_credential()):
        _use_credential(unit, credential, config)
    try:
        user = pwd.getpwuid(int(unit.user)) if unit.user.isdigit() else pwd.getpwnam(unit.user)
        group = _group_id(unit.group) if unit.group else user.pw_gid
        groups = [*os.getgrouplist(user.pw_name, group), *map(_group_id, unit.extra_groups)]
    except KeyError as error:
        raise ConfigError(f"{unit.name} names an unknown user or group ({error}).") from None
    if user.pw_uid == 0:  # the administrator's choice; inside the unit, root may not even setuid
        return
    if not unit.state_dir.exists():  # systemd makes it only at the first start
        unit.state_dir.mkdir(0o750)
        os.chown(unit.state_dir, user.pw_uid, group)
    if with_sandbox and unit.pid:
        _enter_mounts(unit.pid)
    os.setgroups(groups)
    os.setgid(group)
    os.setuid(user.pw_uid)
    os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
    os.chdir("/")  # as the service does; root's own folder may be closed to this user


def _group_id(group: str) -> int:
    return int(group) if group.isdigit() else grp.getgrnam(group).gr_gid


def _use_credential(unit: Unit, credential: Path, config: Path) -> None:
    with suppress(ConfigError):  # the command itself will report it
        if configured_dsn(config):
            return
    if not credential.exists():
        raise ConfigError(
            f"{unit.name} has its DSN from a credential, and {credential} is not there: "
            "start the service, or set $QUEUED_DSN."
        )
    os.environ["QUEUED_DSN"] = read_text(credential)


def _enter_mounts(pid: int) -> None:
    """See the files as the service does. If that is refused, keep the host's view."""
    import ctypes  # os.setns needs Python 3.12

    with suppress(OSError), open(f"/proc/{pid}/ns/mnt") as namespace:
        ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNS)
