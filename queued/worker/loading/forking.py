"""What forked workers would share with each other: each gets its own copy, or it is refused."""

from __future__ import annotations

import fcntl
import gc
import os
import stat
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from queued.worker.loading.descriptors import describe_socket, open_files


class Imported:
    """What the application's import has added to this process. Make it before the import."""

    def __init__(self) -> None:
        self.files_before = open_files()
        self._memory_before = _shared_memory()
        self._files: list[int] = []
        self._generators: list[Any] = []

    def inspect(self) -> list[str]:
        """Call it after the import. Returns the things that workers cannot have a copy of."""
        gc.collect()  # This closes what nothing refers to.
        shared = {*_started_thread_pools(), *self._inspect_files()}
        for _, name in _shared_memory() - self._memory_before:
            is_semaphore = name.startswith("/dev/shm/sem.")
            shared.add("a semaphore or a multiprocessing lock" if is_semaphore else "shared memory")
        for folder in _instances("tempfile", "TemporaryDirectory"):
            if os.path.exists(folder.name):
                shared.add(f"the temporary directory {folder.name}")
        self._generators = _instances("random", "Random")
        self._generators += _instances("numpy.random", "BitGenerator")
        return sorted(shared)

    def separate(self) -> None:
        """Gives a new worker its own file positions, file locks and random numbers."""
        for fd in self._files:
            with suppress(OSError):  # A thread of the template has closed it since.
                copy = _open_again(fd)
                os.dup2(copy, fd, os.get_inheritable(fd))
                os.close(copy)
        for generator in self._generators:
            with suppress(TypeError):  # A subclass may need arguments.
                if hasattr(generator, "seed"):
                    generator.seed()
                else:
                    generator.state = type(generator)().state
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()

    def _inspect_files(self) -> Iterator[str]:
        known = set(self.files_before.values())
        for fd, name in open_files().items():
            if name not in known:
                with suppress(OSError):  # A thread has closed it meanwhile.
                    if problem := _problem_with(fd, name):
                        yield problem
                    elif not stat.S_ISCHR(os.fstat(fd).st_mode):
                        self._files.append(fd)


def _problem_with(fd: int, name: str) -> str | None:
    status, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
    if stat.S_ISSOCK(status.st_mode):
        return describe_socket(fd)
    if stat.S_ISFIFO(status.st_mode):
        return "a pipe, such as a process pool, a multiprocessing queue or a subprocess has"
    if name.startswith("anon_inode:"):
        return f"a descriptor of the kind {name.partition(':')[2].strip('[]')}"
    if stat.S_ISCHR(status.st_mode):
        return None
    is_appended_to = flags & os.O_APPEND and status.st_nlink
    if flags & os.O_ACCMODE == os.O_RDWR and not is_appended_to:
        return f"the file {name}, which is open for reading and writing"
    try:
        os.close(_open_again(fd))
    except PermissionError:
        return f"the file {name}, which a worker may not open again"
    return None


def _open_again(fd: int) -> int:
    """A file that is only written is appended to, so that workers do not overwrite each other."""
    flags = fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_NOFOLLOW
    if flags & os.O_ACCMODE == os.O_WRONLY:
        flags |= os.O_APPEND
    copy = os.open(f"/proc/self/fd/{fd}", flags)
    with suppress(OSError):  # Not every file has a position.
        os.lseek(copy, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    return copy


def _shared_memory() -> set[tuple[str, str]]:
    """The address and name of each writable shared mapping that only a fork would pass on."""
    with open("/proc/self/maps", errors="replace") as maps:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    return {
        (row[0], name)
        for row in rows
        if row[1][1::2] == "ws"
        and (not os.path.exists(name := "".join(row[5:])) or name.startswith("/dev/"))
    }


def _started_thread_pools() -> Iterator[str]:
    """In a worker, such a pool would wait for ever for the threads that it believes it has."""
    if module := sys.modules.get("concurrent.futures.thread"):
        frames = sys._current_frames()
        for thread in threading.enumerate():
            stack = traceback.walk_stack(frames[thread.ident]) if thread.ident in frames else ()
            if any(frame.f_globals is vars(module) for frame, _ in stack):
                yield f"a thread pool that has already started its thread {thread.name}"


def _instances(module: str, name: str) -> list[Any]:
    if (kind := getattr(sys.modules.get(module), name, None)) is None:
        return []
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]
