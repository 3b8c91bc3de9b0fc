"""What systemd knows of the unit that runs a config."""

from __future__ import annotations

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from queued.config.locate import SYSTEM_CONFIG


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
        # `systemctl show` cannot print these settings.
        settings = re.findall(
            r"^\s*(?:Load|Set)Credential(Encrypted)?\s*=\s*dsn\b(?::(/.*))?",
            _systemctl("cat", self.name),
            re.MULTILINE,
        )
        if not settings:
            return None
        encrypted, source = settings[-1]
        if self.pid or encrypted or not source:
            return Path("/run/credentials", self.name, "dsn")
        instance = self.name.removesuffix(".service").partition("@")[2]
        return Path(source.strip().replace("%i", instance))


def _systemctl(verb: str, unit: str) -> str:
    try:
        return subprocess.run(
            ["systemctl", verb, "--", unit], capture_output=True, text=True, errors="replace"
        ).stdout
    except FileNotFoundError:
        return ""
