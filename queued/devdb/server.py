"""One private server: its folder, its start and its stop."""

from __future__ import annotations

import fcntl
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, Self

from queued.config import private
from queued.devdb.launch import descriptor_path, launch, server_account
from queued.devdb.programs import find_programs
from queued.errors import QueuedError

_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_TIMEOUT_S = 60
_POLL_INTERVAL_S = 0.005


class PrivatePostgres:
    """A PostgreSQL kept in `folder`, on a Unix socket that only the folder's owner can reach.

    `settings` are server settings, applied at each start. `programs` is the folder that has
    `initdb` and `postgres`.
    """

    def __init__(
        self, folder: Path, settings: dict[str, str] | None = None, programs: Path | None = None
    ) -> None:
        self.folder = folder.resolve()
        self.settings = dict(settings or {})
        self.data_dir = self.folder / private.DATA
        self.log_file = self.folder / "postgres.log"
        self._programs = programs
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def dsn(self) -> str:
        return private.private_dsn(self.folder, self.settings.get("port", private.PORT))

    @property
    def pid(self) -> int | None:
        """The postmaster's process id, while it runs."""
        return self._process.pid if self._process and self._process.poll() is None else None

    def start(self) -> None:
        """Return once the server accepts connections. The first start creates the database."""
        if self.pid:
            raise self._in_use()
        self.stop()  # A server that died by itself left the folder locked.
        try:
            self._lock_folder()
            self._start_server()
        except BaseException as error:
            self.stop("immediate")
            if isinstance(error, OSError):
                raise QueuedError(
                    f"The private database in {self.folder} cannot start ({error}): "
                    "use a folder that this user owns, and programs that any user may run."
                ) from None
            raise

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Return once the server has ended. "immediate" skips the checkpoint, as a crash does."""
        if self._process:
            self._process.send_signal(_SIGNALS[mode])
            try:
                self._process.wait(_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._process = None
        self._held.close()

    def _lock_folder(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self._held.enter_context(_opened(self.folder))
        if not _try_lock(lock):
            raise self._in_use()
        # Closing is not enough once this process has forked.
        self._held.callback(fcntl.flock, lock, fcntl.LOCK_UN)
        (self.folder / ".gitignore").write_text("*\n")

    def _start_server(self) -> None:
        if self.data_dir.exists():
            programs = find_programs(self._programs, self._version())
        else:
            programs = find_programs(self._programs)
            self._create(programs)
        sockets = _make_server_folder(self.folder / private.SOCKET)
        with _opened(self.data_dir) as data, _opened(sockets) as socket_folder:
            # Every process of a server inherits this lock. One whose parent was just killed may
            # still be exiting.
            for _ in self._waiting("is still held by an earlier server"):
                if _try_lock(data):
                    break
            # So these are stale, and after a reboot the pid in them may be some other program's.
            for stale in (self.data_dir / "postmaster.pid", *sockets.glob("*.lock")):
                stale.unlink(missing_ok=True)
            settings = {
                "listen_addresses": "",
                "port": private.PORT,
                "unix_socket_directories": descriptor_path(socket_folder),
                **self.settings,
            }
            options = [f"--{name}={value}" for name, value in settings.items()]
            log_start = self.log_file.stat().st_size if self.log_file.exists() else 0
            self._process = launch(
                [programs / "postgres", "-D", descriptor_path(data), *options],
                descriptors=[data, socket_folder],
                log=self.log_file,
            )
        for _ in self._waiting("did not become ready"):
            if self._is_ready():
                return
            if not self.pid:
                raise self._failure("did not start", log_start)

    def _create(self, programs: Path) -> None:
        # Made under another name, so that an interrupted first start leaves nothing half made.
        draft = self.folder / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        sync = ["--no-sync"] if self.settings.get("fsync") == "off" else []
        with _opened(_make_server_folder(draft)) as data:
            initdb = [f"--username={private.SUPERUSER}", "--auth=trust", "--encoding=UTF8", *sync]
            create = f"create database {private.DATABASE}\n".encode()
            where = ["-D", descriptor_path(data)]
            for program, arguments, stdin in (
                ("initdb", [*where, *initdb], b""),
                ("postgres", ["--single", *where, "--exit_on_error=on", "postgres"], create),
            ):
                self.log_file.write_bytes(b"")
                self._process = launch(
                    [programs / program, *arguments],
                    descriptors=[data],
                    log=self.log_file,
                    stdin=stdin,
                )
                if self._process.wait() != 0:
                    raise self._failure("could not be created", 0)
        self.log_file.write_bytes(b"")
        draft.rename(self.data_dir)

    def _version(self) -> int:
        try:
            return int((self.data_dir / "PG_VERSION").read_text())
        except (FileNotFoundError, ValueError):
            raise QueuedError(
                f"{self.data_dir} is not a PostgreSQL data folder: remove it to start afresh."
            ) from None

    def _is_ready(self) -> bool:
        """Read the server's state as `pg_ctl` does, from the eighth line of its pid file."""
        try:
            lines = (self.data_dir / "postmaster.pid").read_bytes().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and lines[7].strip() in (b"ready", b"standby")

    def _waiting(self, problem: str) -> Iterator[None]:
        deadline = time.monotonic() + _TIMEOUT_S
        while time.monotonic() < deadline:
            yield
            time.sleep(_POLL_INTERVAL_S)
        raise QueuedError(f"The private database {problem}: see {self.log_file}.")

    def _failure(self, what: str, log_start: int) -> QueuedError:
        lines = self.log_file.read_bytes()[log_start:].decode(errors="replace").splitlines()
        causes = [line for line in lines if "FATAL" in line or "error" in line] or lines[-1:]
        return QueuedError(
            f"The private database {what} ({' '.join(causes[:2])}): see {self.log_file}."
        )

    def _in_use(self) -> QueuedError:
        return QueuedError(
            f"The private database in {self.folder} is already in use: "
            "stop the `queued dev` that runs it, or work in another folder."
        )


def _make_server_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, exist_ok=True)
    if account := server_account():
        if path.stat().st_uid not in (0, account.pw_uid):
            raise QueuedError(f"{path.parent} is another user's: run this as that user.")
        os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    return path


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
