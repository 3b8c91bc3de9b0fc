"""Suggests the systemd setting that fixes an error caused by the service's sandbox.

Each public function returns a sentence to append to the error, with a leading space, or "" if the
sandbox is not the cause. Workers load this module, so it uses only the standard library.
"""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable
from contextlib import suppress

UNIT_VARIABLE = "QUEUED_UNIT"  # set by our units
_HOMES = ("/home/", "/root/")
_PRIVATE_TMP = ("/tmp/", "/var/tmp/")
_READ_ONLY = re.compile("read-only file system|readonly database", re.IGNORECASE)
_QUOTED_PATH = re.compile(r"""['"(\u2018](/[^'")\u2019]+)""")
_BARE_PATH = re.compile(r"(?:^|\s)(/[^:,]+)")
_POSTDROP = "/usr/sbin/postdrop"  # Postfix's sendmail runs it, and our units block it
_MAIL_PROGRAM = re.compile(r"\b(sendmail|postdrop)\b")
_MAX_CAUSES = 10


def for_code(*paths: str | os.PathLike[str]) -> str:
    """Returns a hint for the first of these paths that the sandbox hides."""
    for path in map(os.path.realpath, paths):
        if path.startswith(_PRIVATE_TMP) and not os.path.exists(path) and (hint := _own_tmp()):
            return hint
        if _is_hidden_home(path):
            return _drop_in(
                f"If {path} exists, the service cannot see it",
                "ProtectHome=tmpfs",
                f"BindReadOnlyPaths={_unit_quoted(path)}",
            )
    return ""


def for_file(path: str | os.PathLike[str]) -> str:
    """Returns a hint that exposes the file's folder, since it usually needs the files beside it."""
    if "\0" in str(path) or os.path.exists(path):
        return ""
    folder = os.path.dirname(os.path.realpath(path))
    return for_code(os.path.dirname(folder) if os.path.basename(folder) == "bin" else folder)


def for_exception(error: BaseException) -> str:
    cause: BaseException | None = error
    with suppress(Exception):  # a handler's exception may hold anything
        for _ in range(_MAX_CAUSES):
            if cause is None:
                break
            if isinstance(cause, OSError) and (hint := _for_os_error(cause)):
                return hint
            if hint := for_output("\n".join(word for word in cause.args if type(word) is str)):
                return hint
            if hint := _for_mail(str(getattr(cause, "cmd", ""))):  # an error from subprocess
                return hint
            cause = cause.__cause__ or cause.__context__
    return ""


def for_output(text: str, arguments: Iterable[str] = ()) -> str:
    """Returns a hint for a failed program, based on its stderr and its arguments."""
    for line in reversed(text[-8000:].splitlines()):
        if _READ_ONLY.search(line):
            named = _QUOTED_PATH.findall(line) or _BARE_PATH.findall(line)
            # A shell's error starts with the script's own path, which is not the path at fault.
            places = [path for path in named if not line.startswith(f"{path}:")] or ["."]
            return _read_only(places[-1])
    hints = (for_file(word) for word in arguments if word.startswith(_HOMES))
    return next(filter(None, hints), "") or _for_mail(text[-8000:])


def _for_mail(text: str) -> str:
    if not _MAIL_PROGRAM.search(text) or not os.path.exists(_POSTDROP):
        return ""
    if os.access(_POSTDROP, os.X_OK):
        return ""
    return _drop_in(
        "The sandbox blocks Postfix's sendmail",
        "InaccessiblePaths=",
        "SupplementaryGroups=postdrop",
        "ReadWritePaths=/var/spool/postfix/maildrop",
    )


def _for_os_error(error: OSError) -> str:
    named = error.filename2 or error.filename
    path = os.fsdecode(named) if isinstance(named, (str, bytes, os.PathLike)) else None
    if error.errno == errno.EROFS:
        return _read_only(path or ".")
    if path is None or not os.path.isabs(path):
        return _no_access() if error.errno == errno.EACCES and path else ""
    if error.errno == errno.ENOENT and path.startswith(_PRIVATE_TMP):
        return _own_tmp()
    if error.errno in (errno.ENOENT, errno.EACCES) and _is_hidden_home(path):
        return for_file(path)
    return _no_access() if error.errno == errno.EACCES else ""


def _is_hidden_home(path: str) -> bool:
    if not path.startswith(_HOMES) or os.path.exists(path):
        return False
    seen = _nearest_folder(path)
    return not os.access(seen, os.X_OK) or _is_in_tmpfs_home(seen)


def _is_in_tmpfs_home(folder: str) -> bool:
    """Whether the folder is in the empty file system that ProtectHome=tmpfs puts over the homes."""
    return f"{folder}/".startswith(_HOMES) and os.stat(folder).st_dev in {
        os.stat(home).st_dev for home in _tmpfs_homes()
    }


def _tmpfs_homes() -> list[str]:
    entries = [line.split()[1:3] for line in _mounts("mounts")]
    return [place for place, kind in entries if kind == "tmpfs" and f"{place}/" in _HOMES]


def _mounts(table: str) -> list[str]:
    with open(f"/proc/self/{table}", errors="replace") as lines:
        return list(lines)


def _nearest_folder(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


def _read_only(path: str) -> str:
    try:
        path = os.path.realpath(path)
    except (OSError, ValueError):  # the working directory is gone, or the text is not a path
        return ""
    folder = _nearest_folder(path)
    if _is_in_tmpfs_home(folder):
        folder = os.path.dirname(path)
        return _drop_in(f"The sandbox hides {folder}", f"BindPaths={_unit_quoted(folder)}")
    return _drop_in(
        f"The sandbox makes {folder} read-only", f"ReadWritePaths={_unit_quoted(folder)}"
    )


def _own_tmp() -> str:
    if not any("/systemd-private-" in line and " /tmp " in line for line in _mounts("mountinfo")):
        return ""
    cause = "The service has a /tmp of its own. To share the host's"
    return _drop_in(cause, "PrivateTmp=no", "ReadWritePaths=/tmp /var/tmp")


def _no_access() -> str:
    return _drop_in(
        "Give the service's user access to the file, or to join a GROUP that has it",
        "SupplementaryGroups=GROUP",
    )


def _unit_quoted(path: str) -> str:
    path = path.replace("%", "%%")
    return (
        '"' + re.sub(r'(["\\])', r"\\\1", path) + '"' if re.search(r"""[\s"'\\]""", path) else path
    )


def _drop_in(cause: str, *lines: str) -> str:
    if not (unit := os.environ.get(UNIT_VARIABLE)):
        return ""
    settings = " and ".join(f"`{line}`" for line in lines)
    return f" {cause}: add {settings} under [Service] in `systemctl edit {unit}`, and restart it."
