"""Imported only if the application has chosen uvloop, which is no dependency of queued."""

import uvloop

from queued.worker.running.event_loop import JobLoop


class UvloopJobLoop(JobLoop, uvloop.Loop):  # type: ignore[misc]  # The stubs disagree.
    """uvloop's loop, for jobs."""
