"""Identifies the code that a worker has imported, so that the supervisor notices a deploy."""

from __future__ import annotations

import os
import sys
import time
import zlib
from contextlib import suppress

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_CLOCK_RESOLUTION_NS = 20_000_000


class CodeVersions:
    """Make it before the imports, and call `of_imported_files` after them."""

    def __init__(self, folders: list[str]) -> None:
        self._began_ns = time.time_ns() - _CLOCK_RESOLUTION_NS
        self._folders = {folder: os.path.realpath(folder) for folder in folders}
        self._own_modules = set(sys.modules)

    def of_imported_files(self) -> dict[str, str]:
        versions = dict(self._folders)
        for name, module in list(sys.modules.items()):
            if name not in self._own_modules:
                # Reading an attribute in the usual way would import a lazily loaded module.
                with suppress(AttributeError, KeyError, OSError, TypeError):
                    path = object.__getattribute__(module, "__dict__")["__file__"]
                    if "site-packages" in path or not path.startswith(_STANDARD_LIBRARY):
                        versions[path] = self._version_of(path)
        return versions

    def _version_of(self, path: str) -> str:
        status = os.stat(path)
        if status.st_mtime_ns < self._began_ns or status.st_mtime_ns > time.time_ns():
            return f"{status.st_mtime_ns} {status.st_size}"
        # It was written during the imports, so we may have read either version. A version of
        # another form makes the next worker differ, unless the application writes it at each start.
        with open(path, "rb") as file:
            return f"crc {zlib.crc32(file.read())}"
