"""Running PostgreSQL's programs: never as root, and never for longer than this process."""

from __future__ import annotations

import ctypes
import os
import pwd
import signal
import subprocess
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from queued.errors import QueuedError

_PR_SET_PDEATHSIG = 1


def server_account() -> pwd.struct_passwd | None:
    """The account that runs the server for root, which PostgreSQL refuses. Otherwise None."""
    if os.geteuid() != 0:
        return None
    for name in ("postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise QueuedError('PostgreSQL refuses to run as root: add a user named "postgres".')


def descriptor_path(descriptor: int) -> str:
    """A path to an open folder, for a program that inherits the descriptor.

    It is short, and needs no right to enter the folders above: they may be root's alone.
    """
    return f"/proc/self/fd/{descriptor}"


def launch(
    command: Sequence[str | Path], *, descriptors: Sequence[int], log: Path, stdin: bytes = b""
) -> subprocess.Popen[bytes]:
    """Starts a program that ignores the terminal's Ctrl-C, and stops when this process dies."""
    account = server_account()
    prctl = ctypes.CDLL(None).prctl
    parent = os.getpid()
    started: Future[subprocess.Popen[bytes]] = Future()

    def stop_with_parent() -> None:
        # This runs after the change of user, which would clear it. SIGINT is a fast shutdown.
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGINT))
        if os.getppid() != parent:
            os._exit(1)

    def run() -> None:
        try:
            with log.open("ab") as output:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=descriptors,
                    cwd="/",
                    env={"PATH": os.defpath, "LC_ALL": "C.UTF-8"},
                    user=account.pw_uid if account else None,
                    group=account.pw_gid if account else None,
                    extra_groups=[] if account else None,
                    start_new_session=True,
                    preexec_fn=stop_with_parent,
                )
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(process)
        process.communicate(stdin)

    # The kernel signals the child when the thread that made it ends, so that thread must be one
    # that lasts as long as the child.
    threading.Thread(target=run, name="postgres", daemon=True).start()
    return started.result()
