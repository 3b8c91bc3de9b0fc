"""Reloads the daemon of `queued dev` when its code or its config is saved."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import watchfiles

from queued.cli.control import RELOAD_TIMEOUT_S
from queued.cli.terminal import print_err
from queued.config.load import load
from queued.config.settings import Config, Handler
from queued.errors import QueuedError
from queued.protocol import control

_IGNORED_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
_WAKE_INTERVAL_MS = 200


class _Snapshot(NamedTuple):
    folders: frozenset[Path]
    versions: dict[Path, tuple[int, int, int]]  # of each file that matters


@contextmanager
def reloading_on_save(config: Config, state_dir: Path) -> Iterator[Callable[[], None]]:
    """Enter it before the daemon loads any code, and call what it yields once that is ready."""
    reloader = _Reloader(config, state_dir)
    thread = threading.Thread(target=reloader.run, name="reloader", daemon=True)
    try:
        yield thread.start
    finally:
        reloader.stopped.set()
        if thread.is_alive():
            thread.join()


class _Reloader:
    """Events only wake it. It compares snapshots, so it misses no save while it starts to watch.

    Each folder is watched by itself, because a recursive watch would enter the ignored ones.
    """

    def __init__(self, config: Config, state_dir: Path) -> None:
        self._config = config
        self._state_dir = state_dir
        self._snapshot = self._scan()
        self.stopped = threading.Event()

    def run(self) -> None:
        while not self.stopped.is_set():
            try:
                self._watch(self._snapshot.folders)
            except FileNotFoundError:  # A folder was deleted after the scan.
                self._reload_if_changed()
            except (OSError, RuntimeError) as error:
                print_err(f"Saves are no longer watched, so use `queued reload`: {error}")
                return

    def _watch(self, folders: frozenset[Path]) -> None:
        """Returns when other folders need watching."""
        changes = watchfiles.watch(
            *folders,
            watch_filter=lambda _, path: self._may_matter(Path(path)),
            recursive=False,
            stop_event=self.stopped,
            rust_timeout=_WAKE_INTERVAL_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        with closing(changes):
            for number, changed in enumerate(changes):
                if changed or number == 0:
                    self._reload_if_changed()
                # A folder that was deleted and made again has lost its watch.
                if self._snapshot.folders != folders or any(Path(p) in folders for _, p in changed):
                    return

    def _reload_if_changed(self) -> None:
        previous, self._snapshot = self._snapshot, self._scan()
        if self._snapshot.versions == previous.versions:
            return
        with suppress(QueuedError):  # The daemon reports the mistake.
            self._config = load(self._config.path, self._config.flags)
            self._snapshot = self._scan()
        for socket in control.sockets(self._state_dir):
            with suppress(QueuedError):  # It is stopping.
                control.exchange(socket, control.Reload(str(self._config.path)), RELOAD_TIMEOUT_S)

    def _named_files(self) -> set[Path]:
        return {self._config.path, *(h.env_file for h in self._handlers() if h.env_file)}

    def _handlers(self) -> list[Handler]:
        return [self._config.defaults, *self._config.handlers.values()]

    def _is_source(self, path: Path) -> bool:
        is_drop_in = path.suffix == ".toml" and path.parent == self._config.path.parent / "conf.d"
        return (path.suffix == ".py" or is_drop_in) and not path.name.startswith(".")

    def _may_matter(self, path: Path) -> bool:
        return (
            self._is_source(path)
            or path in self._snapshot.versions
            or path in self._snapshot.folders
            or path in self._named_files()
            or (os.path.isdir(path) and not _is_ignored(path))
        )

    def _scan(self) -> _Snapshot:
        config, files = self._config, self._named_files()
        folders = {file.parent for file in files if os.path.isdir(file.parent)}
        roots = {*config.daemon.python_path, *(h.directory for h in self._handlers())}
        for root in roots:
            for folder, subfolders, names in os.walk(root):
                folders.add(Path(folder))
                subfolders[:] = [n for n in subfolders if not _is_ignored(Path(folder, n))]
                files.update(filter(self._is_source, (Path(folder, name) for name in names)))
        versions = {}
        for file in files:
            with suppress(OSError):
                status = file.stat()
                versions[file] = (status.st_ino, status.st_mtime_ns, status.st_size)
        return _Snapshot(frozenset(folders), versions)


def _is_ignored(folder: Path) -> bool:
    """Hidden folders, among them our own, and those that hold installed packages."""
    return (
        folder.name.startswith(".")
        or folder.name in _IGNORED_FOLDERS
        or any(os.path.exists(folder / marker) for marker in _ENVIRONMENT_MARKERS)
    )
