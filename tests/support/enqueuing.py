"""A handler that passes one option to `job.enqueue`."""

from datetime import datetime


def enqueue(payload, job):
    name, option, value = payload
    if option == "run_at":
        value = datetime.fromisoformat(value)
    return job.enqueue(name, **{option: value})
