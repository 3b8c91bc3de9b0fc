"""Tasks for a daemon that has no config file."""

import queued


@queued.task
def double(number: int) -> int:
    return 2 * number


@queued.task
def double_later(number: int) -> int:
    queued.Client().close()  # It must not look for a config file.
    return double.enqueue(number).id
