"""Finding, measuring and ending process trees, from /proc.

Workers and the warden import this module, so it uses only the standard library.
"""

from __future__ import annotations

import os
import resource
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

from queued.errors import ConfigError

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SYS_PIDFD_OPEN = 434


def require_kernel_support() -> None:
    """Raises ConfigError unless the kernel has all that queued needs to stop a job for certain."""
    problems = []
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb"):
            pass
    except OSError as error:
        problems.append(
            f"/proc/PID/task/*/children cannot be read ({error.strerror}). queued needs it to find "
            "the processes that a job has started, so that none runs beside the job's retry. "
            "Mount /proc, and use a kernel that is built with CONFIG_PROC_CHILDREN."
        )
    try:
        os.close(pidfd_open(os.getpid()))
    except OSError as error:
        problems.append(
            f"The system call pidfd_open is not available ({error.strerror}). queued needs it to "
            "see when a command exits. Use Linux 5.3 or later, and allow the call in the seccomp "
            "filter of the container or service."
        )
    if problems:
        raise ConfigError("\n".join(problems))


def pidfd_open(pid: int) -> int:
    """Returns a descriptor that becomes readable when the process exits.

    Pythons that are built for old systems, as conda's are, lack `os.pidfd_open`.
    """
    import ctypes

    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(_SYS_PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def adopt_orphans(on_parent_death: int = 0) -> None:
    """Makes this process a subreaper, so that descendants that daemonise stay in its tree."""
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if on_parent_death:
        prctl(_PR_SET_PDEATHSIG, on_parent_death, 0, 0, 0)


def stop_adopting_orphans() -> None:
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def allow_many_descriptors() -> None:
    """Raises the soft limit on open files, which is usually only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:  # The process has exited, or belongs to another user.
        return b""


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for tid in threads for child in _read(pid, f"task/{tid}/children").split()]


def tree(roots: Iterable[int]) -> list[int]:
    """The roots and all their descendants, parents first."""
    found = list(roots)
    for pid in found:
        found += children(pid)
    return found


def kill_descendants() -> None:
    """Kills every process below this one."""
    send(tree([os.getpid()])[1:], signal.SIGKILL)


def is_zombie(pid: int) -> bool:
    """Returns whether the process is a zombie or no longer exists."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    return not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1)


def age_s(pid: int) -> float | None:
    """For how long a process or a thread has existed, or None if it has ended."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    if not fields or is_zombie(pid):
        return None
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")


def send(pids: Iterable[int], signum: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signum)


def resident_bytes(pid: int) -> int:
    fields = _read(pid, "statm").split()
    return int(fields[1]) * _PAGE_BYTES if fields else 0


def proportional_bytes(pid: int) -> int:
    """Returns the PSS, which is slower to read than the RSS but counts shared pages once."""
    return _mapped_bytes(pid, b"Pss:")


def private_bytes(pid: int) -> int:
    """Returns the size of the pages that the process shares with no other."""
    return _mapped_bytes(pid, b"Private_")


def _mapped_bytes(pid: int, prefix: bytes) -> int:
    lines = _read(pid, "smaps_rollup").splitlines()
    sizes = [int(line.split()[1]) * 1024 for line in lines if line.startswith(prefix)]
    return sum(sizes) if sizes else resident_bytes(pid)


def kill_marked(marker: str, roots: Iterable[int] = (), patience_s: float = 10) -> bool:
    """Kills the roots, whatever has `marker` in its environment, and all their descendants.

    Returns whether they are all dead.
    """
    entry = b"\0" + marker.encode() + b"\0"
    deadline = time.monotonic() + patience_s
    targets = list(roots)
    while True:
        everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
        targets += [pid for pid in everyone if entry in b"\0" + _read(pid, "environ")]
        send(targets, signal.SIGSTOP)  # A stopped process cannot fork before it is killed.
        targets = [pid for pid in dict.fromkeys(tree(set(targets))) if not is_zombie(pid)]
        send(targets, signal.SIGKILL)
        if not targets or time.monotonic() > deadline:
            return not targets
        time.sleep(0.005)


def describe_exit(status: int) -> str:
    """Describes a return code in words. As in subprocess, a negative one means a signal."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
