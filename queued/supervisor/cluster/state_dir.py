"""What a daemon keeps in state_dir: the lock on passes, and a folder that shows it to be alive."""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
import time
from contextlib import suppress
from glob import glob
from pathlib import Path

from queued.errors import ConfigError
from queued.logs import log
from queued.protocol.cancel_file import cancel_file_in
from queued.protocol.control import SOCKET, daemons_folder
from queued.protocol.jobs import JobRecord

_SKIP_LOG_INTERVAL_S = 5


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
        self._skips = 0
        self._skip_logged_at = float("-inf")
        try:
            self.lock_fd = self._make_folder()
            os.close(self._open_pass_lock())
        except OSError as error:
            raise ConfigError(
                f"daemon.state_dir: cannot write to {error.filename} ({error.strerror}). "
                "Give the folder to this user, or name another, as with $STATE_DIRECTORY. "
                "In a read-only container, mount a tmpfs at /tmp."
            ) from None

    def _make_folder(self) -> int:
        unlocked = self._daemons / f".{self.instance}"  # Others must never see its lock free.
        unlocked.mkdir(0o700, parents=True, exist_ok=True)
        fd = os.open(unlocked / "lock", os.O_CREAT | os.O_RDONLY, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            unlocked.rename(self.folder)
        except OSError:
            os.close(fd)
            raise
        return fd

    def is_intact(self) -> bool:
        return os.path.exists(self.folder / "lock") and os.path.exists(self.folder / SOCKET)

    def recreate(self) -> None:
        """The warden keeps the old lock, so whoever finds the new one free kills our jobs first."""
        self.remove(self.instance)
        fd = self._make_folder()
        os.dup2(fd, self.lock_fd, inheritable=False)
        os.close(fd)

    def _open_pass_lock(self) -> int:
        return os.open(self._pass_lock, os.O_CREAT | os.O_RDONLY, 0o644)

    def take_pass_lock(self) -> bool:
        """Opens the file anew each time, so that one that was deleted still excludes."""
        if self._pass_fd is None:
            try:
                fd = self._open_pass_lock()
            except OSError:
                return True  # No promise depends on the lock, so jobs need not wait for it.
            if not _try_lock(fd, fcntl.LOCK_EX):
                os.close(fd)
                return False
            self._pass_fd, self._skips = fd, 0
        return True

    def skip_pass(self) -> float:
        """Returns how long to wait before trying the lock again."""
        self._skips += 1
        # Daemons that share the lock often meet at it for a moment, which is not worth a line.
        if self._skips > 4 and time.monotonic() > self._skip_logged_at + _SKIP_LOG_INTERVAL_S:
            self.log_skipped_pass()
        return min(0.001 * 2.0 ** min(self._skips, 8), 0.25)

    def log_skipped_pass(self) -> None:
        self._skip_logged_at = time.monotonic()
        log.info("pass.skipped", reason="another process holds the lock", lock=self._pass_lock)

    def release_pass_lock(self) -> None:
        if self._pass_fd is not None:
            fcntl.flock(self._pass_fd, fcntl.LOCK_UN)
            os.close(self._pass_fd)
            self._pass_fd = None

    def close(self) -> None:
        """Frees both locks, as the end of the process would."""
        self.release_pass_lock()
        os.close(self.lock_fd)

    def dead_instances(self) -> dict[str, float]:
        """Daemons whose lock is there and free, and when each started."""
        dead = {}
        for name in glob("*", root_dir=self._daemons):
            if name != self.instance:
                with suppress(OSError), open(f"{self._daemons}/{name}/lock", "rb", 0) as lock:
                    if _try_lock(lock.fileno(), fcntl.LOCK_SH):
                        dead[name] = os.fstat(lock.fileno()).st_mtime
        return dead

    def remove(self, instance: str) -> None:
        shutil.rmtree(self._daemons / instance, ignore_errors=True)

    def set_cancel_file(self, job: JobRecord, *, exists: bool) -> None:
        """The file tells a running job that someone has asked for it to stop."""
        path = Path(cancel_file_in(self.folder, job.id))
        try:
            path.touch() if exists else path.unlink(missing_ok=True)
        except OSError as error:
            if exists:
                log.error("job.cancel_failed", job_id=job.id, handler=job.name, error=str(error))
