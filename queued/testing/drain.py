"""The daemon for `PrivateQueue.drain`. It needs its own process, because it reaps all children."""

from __future__ import annotations

import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from queued import supervisor
from queued.config.load import load
from queued.config.locate import find_database
from queued.errors import QueuedError

_AT_ONCE = {"backoff": timedelta(0), "max_backoff": timedelta(0), "rate_limit": None}


def main(path: Path, state_dir: Path) -> None:
    config = load(path)
    config = replace(
        config,
        daemon=config.daemon.model_copy(update={"state_dir": state_dir}),
        handlers={name: each.model_copy(update=_AT_ONCE) for name, each in config.handlers.items()},
        schedules={},  # what a test finds must not depend on the time of day
    )
    supervisor.run(config, find_database(path), supervisor.RunOptions(once=True))


if __name__ == "__main__":
    try:
        main(*map(Path, sys.argv[1:]))
    except QueuedError as error:
        sys.exit(str(error))
