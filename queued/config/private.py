"""Where the private PostgreSQL of `queued dev` is, as its clients see it."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from queued.errors import ConfigError

FOLDER_NAME = ".queued"
DEV_STATE_DIR = Path(FOLDER_NAME, "state")
DATA = "data"
SOCKET = "socket"
DATABASE = "queued"
SUPERUSER = "postgres"
PORT = "5432"

# A socket's path ends at 107 bytes, and PostgreSQL adds "/.s.PGSQL.65535". Commas, quotes and
# spaces mean something in a DSN.
_USABLE_PATH = re.compile(r"[\w./-]{1,92}", re.ASCII)


def private_dsn(folder: Path, port: str = PORT) -> str:
    """The DSN of the server kept in `folder`. It stays the same from one start to the next."""
    sockets = folder.resolve() / SOCKET
    host = sockets if _USABLE_PATH.fullmatch(str(sockets)) else _short_link(sockets)
    return f"host={host} port={port} dbname={DATABASE} user={SUPERUSER}"


def own_folder(shared: str) -> Path | None:
    """This user's private folder inside one that all users write to, or None if it cannot be."""
    folder = Path(shared, f"queued-{os.geteuid()}")
    try:
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        found = folder.lstat()
    except OSError:
        return None
    is_private = found.st_uid == os.geteuid() and not found.st_mode & 0o077
    is_usable = stat.S_ISDIR(found.st_mode) and os.access(folder, os.W_OK)
    return folder if is_private and is_usable else None


def _short_link(target: Path) -> Path:
    from hashlib import sha256  # Slow to import, and few folders are this deep.

    # Not $TMPDIR, which may be deep itself, and differs between a server and its clients.
    links = own_folder("/tmp")
    if links is None:
        raise ConfigError(
            f"/tmp/queued-{os.geteuid()} is not this user's private folder, so the database's "
            "socket cannot be reached through it: remove it, or work in a folder with a short, "
            "plain path."
        )
    link = links / sha256(bytes(target)).hexdigest()[:24]
    with suppress(FileExistsError):
        link.symlink_to(target)
    return link
