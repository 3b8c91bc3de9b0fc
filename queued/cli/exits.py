"""Exit statuses."""

from enum import IntEnum

from queued.errors import ConfigError, InvalidValue, QueuedError


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2  # click's own, for what it refuses
    CONFIG = 78  # EX_CONFIG, after which systemd does not restart the service


def exit_for(error: QueuedError) -> Exit:
    if isinstance(error, ConfigError):
        return Exit.CONFIG
    return Exit.USAGE if isinstance(error, InvalidValue) else Exit.FAILED
