"""The daemon for `PrivateQueue.drain`. It needs its own process, because it reaps all children."""

from __future__ import annotations

import sys
from datetime import timedelta
from pathlib import Path

from queued import supervisor
from queued.client import Client
from queued.config.load import load
from queued.config.locate import find_database
from queued.errors import QueuedError
from queued.testing.draining import run_through, without_waiting


def main(path: Path, state_dir: Path, advance: timedelta) -> None:
    database = find_database(path)
    config = without_waiting(supervisor.with_tasks(load(path), database))
    options = supervisor.RunOptions(once=True, state_dir=state_dir)
    with Client(database.dsn, schema=database.schema) as client:
        run_through(client, advance, lambda: supervisor.run(config, database, options))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), Path(sys.argv[2]), timedelta(seconds=float(sys.argv[3])))
    except QueuedError as error:
        sys.exit(str(error))
