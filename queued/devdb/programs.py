"""Finding PostgreSQL's server programs on this machine."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from queued.config.locate import OLDEST_POSTGRESQL
from queued.errors import QueuedError

_PACKAGED = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")
# Where `make` puts conda-forge's build, for root and for others.
_FROM_CONDA = ("/opt/queued-postgresql/bin", "~/.local/share/queued-postgresql/bin")


def find_programs(chosen: Path | None = None, version: int | None = None) -> Path:
    """The folder with `initdb` and `postgres`; of this major `version`, if one is needed."""
    if named := chosen or os.environ.get("QUEUED_POSTGRES_BIN"):
        folders = [Path(named).absolute()]
        fix = f"they are not in {named}: name their folder in $QUEUED_POSTGRES_BIN"
    else:
        folders = list(_usual_folders())
        fix = (
            "install them (`sudo apt install postgresql` on Debian and Ubuntu), "
            "or name their folder in $QUEUED_POSTGRES_BIN"
        )
    for folder in folders:
        found = _version_in(folder)
        if found == version or (version is None and found >= OLDEST_POSTGRESQL):
            return folder
    wanted = version or f"{OLDEST_POSTGRESQL} or later"
    raise QueuedError(
        f"The private database needs the server programs of PostgreSQL {wanted}; {fix}."
    )


def _usual_folders() -> Iterator[Path]:
    # Packaged ones first: under root the server runs as another user, who may not be able to
    # reach a folder on root's $PATH.
    for pattern in _PACKAGED:
        yield from map(Path, sorted(glob(pattern), reverse=True))
    yield from (Path(os.path.expanduser(folder)) for folder in _FROM_CONDA)
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent


def _version_in(folder: Path) -> int:
    """The major version, or 0 if the folder has no server."""
    if not (shutil.which(folder / "initdb") and shutil.which(folder / "postgres")):
        return 0
    said = subprocess.run([folder / "postgres", "--version"], capture_output=True, check=False)
    match = re.search(rb"\) (\d+)", said.stdout)
    return int(match[1]) if match else 0
