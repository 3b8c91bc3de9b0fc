"""What a daemon keeps in state_dir: the lock on passes, and a folder that shows it to be alive."""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from queued.control import daemons_folder
from queued.errors import ConfigError


def _try_lock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class StateDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.instance = secrets.token_hex(8)
        self._daemons = daemons_folder(path)
        self.folder = self._daemons / self.instance
        self._pass_lock = str(path / "pass.lock")
        self._pass_fd: int | None = None
        unlocked = self._daemons / f".{self.instance}"  # others must never see it free
        try:
            unlocked.mkdir(0o700, parents=True)
            self.lock_fd = os.open(unlocked / "lock", os.O_CREAT | os.O_RDONLY, 0o600)
            fcntl.flock(self.lock_fd, fcntl.LOCK_EX)
            unlocked.rename(self.folder)
            os.close(self._open_pass_lock())
        except OSError as error:
            raise ConfigError(
                f"daemon.state_dir: cannot write to {error.filename} ({error.strerror}). "
                "Give the folder to this user, or name another."
            ) from None

    def _open_pass_lock(self) -> int:
        return os.open(self._pass_lock, os.O_CREAT | os.O_RDONLY, 0o644)

    def take_turn(self) -> bool:
        """Opens the file anew each time, so that one that was deleted still excludes."""
        if self._pass_fd is None:
            fd = self._open_pass_lock()
            if not _try_lock(fd, fcntl.LOCK_EX):
                os.close(fd)
                return False
            self._pass_fd = fd
        return True

    def end_turn(self) -> None:
        if self._pass_fd is not None:
            fcntl.flock(self._pass_fd, fcntl.LOCK_UN)
            os.close(self._pass_fd)
            self._pass_fd = None

    def dead_instances(self) -> dict[str, float]:
        """Daemons whose lock is there and free, and when each started."""
        dead = {}
        for name in os.listdir(self._daemons):
            if name != self.instance and not name.startswith("."):
                with suppress(OSError), open(f"{self._daemons}/{name}/lock", "rb", 0) as lock:
                    if _try_lock(lock.fileno(), fcntl.LOCK_SH):
                        dead[name] = os.fstat(lock.fileno()).st_mtime
        return dead

    def remove(self, instance: str) -> None:
        shutil.rmtree(self._daemons / instance, ignore_errors=True)

    def cancel_file(self, job_id: int) -> Path:
        return self.folder / f"cancel-{job_id}"
