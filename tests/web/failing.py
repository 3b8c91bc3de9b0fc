"""Handlers that fail as their payload says."""

import queued


def charge(payload):
    if payload.startswith("elsewhere "):
        _elsewhere(payload.removeprefix("elsewhere "))
    raise ValueError(payload)


def _elsewhere(error):
    raise ValueError(error)


def decline(payload):
    return queued.fail(payload, retry=payload.startswith("busy"), delay="1h")
