"""What systemd knows of the unit that runs a config."""

from __future__ import annotations

import re
import shlex
import subprocess
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from queued.config.locate import SYSTEM_CONFIG

_GIVEN_DSN = re.compile(
    r"^\s*(Load|Set)Credential(Encrypted)?\s*=\s*dsn(?::(.*)|[ \t]*)$", re.MULTILINE
)
_IMPORTED = re.compile(r"^\s*ImportCredential[ \t]*=[ \t]*(\S+)", re.MULTILINE)
_CREDENTIAL_STORES = (
    "/run/credentials/@system",
    "/etc/credstore",
    "/run/credstore",
    "/usr/local/lib/credstore",
    "/usr/lib/credstore",
)


@dataclass(frozen=True)
class Unit:
    name: str
    user: str
    group: str
    extra_groups: list[str]
    environment: dict[str, str]
    state_dir: Path
    pid: int  # 0 unless it is running

    @classmethod
    def of(cls, config: Path) -> Unit | None:
        """The unit that runs a config. None outside /etc/queued, or without the unit or systemd."""
        if config == SYSTEM_CONFIG:
            name = "queued.service"
        elif config == SYSTEM_CONFIG.parent / config.parent.name / SYSTEM_CONFIG.name:
            name = f"queued@{config.parent.name}.service"
        else:
            return None
        shown = dict(re.findall(r"^(\w+)=(.*)$", _systemctl("show", name), re.MULTILINE))
        if shown.get("LoadState") != "loaded":
            return None
        assignments = (word.partition("=") for word in shlex.split(shown.get("Environment", "")))
        return cls(
            name,
            shown.get("User") or "root",
            shown.get("Group", ""),
            shown.get("SupplementaryGroups", "").split(),
            {key: value for key, _, value in assignments},
            Path("/var/lib", shown.get("StateDirectory", "queued").partition(" ")[0]),
            int(shown["MainPID"]),
        )

    def dsn_credential(self) -> Path | None:
        """The file with the DSN that systemd gives the service, if it gives one."""
        text = _systemctl("cat", self.name)  # `systemctl show` cannot print these settings
        delivered = Path("/run/credentials", self.name, "dsn")
        if settings := _GIVEN_DSN.findall(text):
            verb, encrypted, source = settings[-1]
            if self.pid or encrypted or verb == "Set":
                return delivered
            instance = self.name.removesuffix(".service").partition("@")[2]
            source = source.strip().replace("%i", instance)
            return Path(source) if source.startswith("/") else _stored(source or "dsn") or delivered
        patterns = _IMPORTED.findall(text)
        if not any(fnmatchcase("dsn", pattern) for pattern in patterns):
            return None
        found = delivered if delivered.exists() else _stored("dsn")
        # A pattern such as `*` does not say that the service has this credential.
        return found or (delivered if "dsn" in patterns else None)


def _stored(name: str) -> Path | None:
    """Finds an unencrypted credential where systemd looks for one that has no path."""
    return next(filter(Path.exists, (Path(store, name) for store in _CREDENTIAL_STORES)), None)


def _systemctl(verb: str, unit: str) -> str:
    try:
        return subprocess.run(
            ["systemctl", verb, "--", unit], capture_output=True, text=True, errors="replace"
        ).stdout
    except FileNotFoundError:
        return ""
