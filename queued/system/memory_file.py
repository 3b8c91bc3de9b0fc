"""Files that live in memory, and so need no writable folder."""

from __future__ import annotations

import ctypes
import os

# Pythons that are built for old systems, as conda's are, lack os.memfd_create.
_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC = 1


def memory_file() -> int:
    """Returns the descriptor of a new, empty file."""
    fd: int = _libc.memfd_create(b"queued", _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd
