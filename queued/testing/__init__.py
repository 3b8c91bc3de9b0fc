"""For applications' tests: run one handler with no database, or a whole queue on a private one.

pytest loads this package wherever queued is installed, so its parts are loaded on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from queued.testing.handlers import Enqueued, Run, run_handler, run_handler_async
    from queued.testing.private import PrivateQueue

__all__ = ["Enqueued", "PrivateQueue", "Run", "run_handler", "run_handler_async"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'queued.testing' has no attribute {name!r}")
    module = "private" if name == "PrivateQueue" else "handlers"
    return getattr(import_module(f"queued.testing.{module}"), name)
