"""What a daemon serves of its config, and what it publishes about that."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping, Sequence

from queued.config.files import suggest
from queued.config.settings import Config, Handler
from queued.errors import ConfigError
from queued.store.queue.leases import DaemonInfo
from queued.store.queue.schedules import definition
from queued.supervisor.maintenance.conflicts import handler_definition
from queued.supervisor.quotas import published_limits


def own_handlers(config: Config, only_queues: Sequence[str]) -> dict[str, Handler]:
    """The handlers of the queues that `--queue` leaves."""
    for name in only_queues:
        if name not in config.queues:
            fix = suggest(name, config.queues, f"add a [queues.{name}] table.")
            raise ConfigError(f'--queue: {config.path} has no queue named "{name}": {fix}')
    queues = only_queues or config.queues
    return {name: each for name, each in config.handlers.items() if each.queue in queues}


def daemon_info(
    config: Config,
    only_queues: Sequence[str],
    instance: str,
    broken: Mapping[str, str],
    *,
    stopping: bool,
) -> DaemonInfo:
    return DaemonInfo(
        host=socket.gethostname(),
        pid=os.getpid(),
        instance=instance,
        stale_after=config.daemon.stale_after,
        queues={name: config.queues[name].concurrency for name in only_queues or config.queues},
        handlers={name: each.queue for name, each in own_handlers(config, only_queues).items()},
        schedules={name: definition(each) for name, each in config.schedules.items()},
        broken=broken,
        on_cancel={name: each.on_cancel for name, each in config.handlers.items()},
        calls={name: handler_definition(each) for name, each in config.handlers.items()},
        limits=published_limits(config.handlers.values()),
        stopping=stopping,
    )
