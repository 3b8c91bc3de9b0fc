"""The answering side of the control socket: reloads, and enqueues from handlers."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from queued import control
from queued.client import AsyncClient, calls
from queued.config.locate import Database
from queued.errors import QueuedError
from queued.logs import log
from queued.supervisor.demand import next_multiple
from queued.supervisor.state_dir import StateDir

_LONGEST_REQUEST_BYTES = 256 * 1024 * 1024
_CHECK_GAP_S = 2


async def serve(
    state_dir: StateDir,
    database: Database,
    config_path: Path,
    reload: Callable[[], Awaitable[dict[str, Any]]],
) -> Coroutine[None, None, None]:
    """Returns, once it listens, a task that keeps it so if the folder is deleted."""
    # A unique key can wait for an application's open transaction, and must not hold up the rest.
    plain, keyed = (
        AsyncClient(database.dsn, schema=database.schema, max_connections=2) for _ in range(2)
    )

    async def answer(request: dict[str, Any]) -> dict[str, Any]:
        if "reload" in request:
            ours = Path(request["reload"]).resolve() == config_path.resolve()
            return await reload() if ours else {"other_config": True}
        options = request["options"]
        if isinstance(options.get("run_at"), str):
            with suppress(ValueError):  # the client then says what is wrong with it
                options["run_at"] = datetime.fromisoformat(options["run_at"])
        client = keyed if options.get("unique_key") else plain
        submit = calls.submit(client, request["enqueue"], request["payloads"], options)
        return {"ids": await client.session.perform(submit)}

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, KeyError, asyncio.CancelledError):
            request = json.loads(await reader.readline())
            try:
                reply = await answer(request)
            except QueuedError as error:
                reply = {"error": str(error), "type": type(error).__name__}
            writer.write(json.dumps(reply).encode() + b"\n")
            await writer.drain()

    async def listen() -> asyncio.Server:
        with control.address(state_dir.folder / control.SOCKET) as address:
            return await asyncio.start_unix_server(
                converse, address, limit=_LONGEST_REQUEST_BYTES, backlog=4096
            )

    async def keep(server: asyncio.Server) -> None:
        while True:
            now = time.monotonic()
            await asyncio.sleep(next_multiple(now, _CHECK_GAP_S) - now)
            if not state_dir.is_whole():
                server.close()
                try:
                    state_dir.remake()
                    server = await listen()
                except OSError as error:
                    log.error("state_dir.unusable", path=str(state_dir.path), error=str(error))
                else:
                    log.warning("state_dir.remade", path=str(state_dir.path))

    return keep(await listen())
