"""Prepares Python's import system for the application's code."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from importlib import import_module, machinery
from typing import Any

from queued.system.os_text import encodable

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# What queued imports only when it is first needed. The client needs packages that may be missing.
_LAZY_MODULES = (
    "queued.worker.running.async_runner",
    "queued.worker.loading.mistakes",
    "queued.model.options",
    "queued.tasks.task",
    "queued.tasks.conversion",
    "queued.protocol.control",
    "queued.client",
    "queued.config.locate",
    "email",  # The client's packages use it. Naming it makes the rule the same without them.
)


def add_folders(folders: list[str]) -> dict[str, str]:
    """Puts the application first on the path, without letting it replace queued's own imports.

    Returns the application's files that are hidden as a result, by module name.
    """
    folders = list(map(encodable, folders))
    if any(_is_standard(name) for folder in folders for name in _modules(folder)):
        for name in _LAZY_MODULES:
            with suppress(Exception):  # If it is needed, the error comes again then.
                import_module(name)
    sys.path[:0] = folders
    _cache_only_settled_code()
    return hidden_files(folders)


def hidden_files(folders: list[str]) -> dict[str, str]:
    """The folders' files for which an import would give another module, by module name."""
    files = {name: path for folder in reversed(folders) for name, path in _modules(folder).items()}
    return {name: path for name, path in files.items() if _is_hidden(name, path)}


def _is_hidden(name: str, path: str) -> bool:
    if name in sys.modules:
        return not _is_loaded_from(sys.modules[name], path)
    # Python looks among the modules inside the interpreter before it looks at the path.
    return name in sys.builtin_module_names or machinery.FrozenImporter.find_spec(name) is not None


def _modules(folder: str) -> dict[str, str]:
    """The source files of the folder's modules and packages, by name."""
    found = {}
    with suppress(OSError):
        for entry in os.listdir(folder):
            path = os.path.join(folder, entry)
            if entry.endswith(".py") and not entry.startswith("__"):
                found[entry[:-3]] = path
            elif os.path.exists(package := os.path.join(path, "__init__.py")):
                found[entry] = package
    return found


def _is_standard(name: str) -> bool:
    folders = [_STANDARD_LIBRARY, os.path.join(_STANDARD_LIBRARY, "lib-dynload")]
    return machinery.PathFinder.find_spec(name, folders) is not None


def _is_loaded_from(module: object, path: str) -> bool:
    file = getattr(module, "__file__", None)
    return file is not None and os.path.realpath(file) == os.path.realpath(path)


class _SettledCodeLoader(machinery.SourceFileLoader):
    """Caches no bytecode for a file that has just been written.

    A .pyc file records its source's time in whole seconds, so a second edit within that second
    would go unseen, and a reload would run the old code.
    """

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        if abs(time.time() - int.from_bytes(data[8:12], "little")) > 2:
            super().set_data(path, data, **options)


def _cache_only_settled_code() -> None:
    hook = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_SettledCodeLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    sys.path_hooks.insert(-1, hook)  # The last is Python's own hook for folders.
    sys.path_importer_cache.clear()
