"""Handlers that report how their enqueues are refused."""

import queued


def public(error):
    """The error's first class that `queued` exports, and its field."""
    names = [kind.__name__ for kind in type(error).__mro__ if kind.__name__ in queued.__all__]
    return [names[0], getattr(error, "field", None)]


def attempt(payload, job):
    try:
        job.enqueue_many("child", payload["payloads"], **payload["options"])
    except queued.QueuedError as error:
        return public(error)
