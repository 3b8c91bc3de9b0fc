"""Where a daemon keeps its state when the config names no folder."""

from __future__ import annotations

import os
from pathlib import Path

from queued.config import private

SYSTEM_STATE_DIR = Path("/var/lib/queued")
# Container runtimes mount a writable /dev/shm even when the root file system is read-only.
_SHARED_FOLDERS = ("/tmp", "/dev/shm")


def default_state_dir() -> Path:
    """The folder that the environment names, or else the first that this user can write to."""
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0])
    if state_home := os.environ.get("XDG_STATE_HOME"):
        return Path(state_home, "queued").absolute()
    in_home = Path(os.path.expanduser("~/.local/state/queued"))
    if in_home.is_absolute() and _can_write(in_home):  # "~" stays for a user who has no home.
        return in_home
    for shared in _SHARED_FOLDERS:
        if folder := private.own_folder(shared):
            return folder / "state"
    return in_home if in_home.is_absolute() else SYSTEM_STATE_DIR  # The daemon reports it.


def _can_write(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)
