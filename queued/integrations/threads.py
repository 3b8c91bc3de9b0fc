"""Tells a thread that is at work from one that waits for work, as a pool's threads do."""

from __future__ import annotations

import os
import queue
import sys
import threading
import traceback

_STANDARD_LIBRARY = os.path.dirname(threading.__file__)
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


def is_at_work(thread: threading.Thread) -> bool:
    """Whether another thread is in the application's code, and not waiting on a `queue.Queue`.

    The search goes outwards and ends at a pool's loop, because tracers wrap whole threads.
    """
    if thread is threading.current_thread() or not thread.is_alive():
        return False
    innermost = sys._current_frames().get(thread.ident or 0)
    for frame, _ in traceback.walk_stack(innermost) if innermost else ():
        file = frame.f_code.co_filename
        is_pool = frame.f_globals.get("__name__") in _POOLS and "worker" in frame.f_code.co_name
        if is_pool or frame.f_code is queue.Queue.get.__code__:
            return False
        if not file.startswith(_STANDARD_LIBRARY) or "site-packages" in file:
            return True
    return False
