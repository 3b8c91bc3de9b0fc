"""A workflow that sleeps for longer than any test."""

import queued


@queued.task(name="nap")
def nap() -> str:
    queued.current_job().sleep("nap", "1d")
    return "awake"
