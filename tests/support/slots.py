"""Handlers, claims and events for tests of Slots, which need no database and no process."""

from datetime import timedelta

from queued.config.settings import Handler
from queued.protocol.jobs import JobList
from queued.supervisor.claimed import Route


def _route(name, is_async, timeout_s=None, **settings):
    timeout = timeout_s and timedelta(seconds=timeout_s)
    fields = {"memory_limit": None, "max_running": None, "rate_limit": None, **settings}
    handler = Handler.model_construct(name=name, timeout=timeout, max_attempts=3, **fields)
    return Route(handler, 1, is_async)


ROUTES = {
    route.handler.name: route
    for route in [
        _route("sync", False),
        _route("sync_slow", False, 1),
        _route("sync_large", False, memory_limit=2**20),
        _route("healthy", True),
        _route("brief", True, 0.1),  # It ends by itself at about its timeout.
        _route("slow", True, 1),  # It stops when it is cancelled.
        _route("thread", True, 1),  # It leaves a thread running.
        _route("blocks", True, 1),  # It blocks the loop in Python code.
        _route("native", True, 1),  # It blocks the loop in native code.
    ]
}


def job_list(names, first_id=1, isolated=False):
    count, details = len(names), {"isolated": True} if isolated else None
    ids = list(range(first_id, first_id + count))
    return JobList(ids, list(names), ["{}"] * count, [0.0] * count, [details] * count)
