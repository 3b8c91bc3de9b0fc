"""Where the private PostgreSQL of `queued dev` is, as its clients see it."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from queued.errors import ConfigError

FOLDER_NAME = ".queued"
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


def _short_link(target: Path) -> Path:
    from hashlib import sha256  # Slow to import, and few folders are this deep.

    # Not $TMPDIR, which may be deep itself, and differs between a server and its clients.
    links = Path(f"/tmp/queued-{os.geteuid()}")
    with suppress(FileExistsError):
        links.mkdir(mode=0o700)
    found = links.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise ConfigError(
            f"{links} is not this user's private folder, so the database's socket cannot be "
            "reached through it: remove it, or work in a folder with a short, plain path."
        )
    link = links / sha256(bytes(target)).hexdigest()[:24]
    with suppress(FileExistsError):
        link.symlink_to(target)
    return link
