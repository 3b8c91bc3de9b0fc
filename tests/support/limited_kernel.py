"""Runs the command line as if the kernel lacked a feature: `limited_kernel.py FEATURE ARGS...`."""

import ctypes
import errno
import os
import runpy
import struct
import sys

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_SYS_PIDFD_OPEN = 434


def remove_pidfd_open():
    """Installs a seccomp filter, so that the kernel itself answers ENOSYS."""
    instructions = [
        (0x20, 0, 0, 0),  # load the number of the system call
        (0x15, 0, 1, _SYS_PIDFD_OPEN),  # skip the next instruction unless it is pidfd_open
        (0x06, 0, 0, 0x00050000 | errno.ENOSYS),  # fail
        (0x06, 0, 0, 0x7FFF0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program, 0, 0) == 0


def remove_children_files():
    """Uses an audit hook, because seccomp cannot see paths and a mount needs privileges."""

    def refuse(event, arguments):
        path = str(arguments[0]) if event == "open" else ""
        if path.startswith("/proc/") and path.endswith("/children"):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    sys.addaudithook(refuse)


if __name__ == "__main__":
    {"pidfd_open": remove_pidfd_open, "children": remove_children_files}[sys.argv.pop(1)]()
    runpy.run_module("queued", run_name="__main__")
