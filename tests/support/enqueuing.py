"""A handler that passes options to `job.enqueue`."""

from datetime import datetime


def enqueue(payload, job):
    for name in payload.keys() & {"run_at", "expires_at"}:
        payload[name] = datetime.fromisoformat(payload[name])
    return job.enqueue("child", **payload)
