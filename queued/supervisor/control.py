"""The answering side of the control socket: reloads, and enqueues from handlers."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from queued import control
from queued.client import AsyncClient, calls
from queued.config.locate import Database
from queued.errors import QueuedError

_LONGEST_REQUEST_BYTES = 256 * 1024 * 1024


async def serve(
    folder: Path,
    database: Database,
    config_path: Path,
    reload: Callable[[], Awaitable[dict[str, Any]]],
) -> asyncio.Server:
    client = AsyncClient(database.dsn, schema=database.schema, max_connections=2)

    async def answer(request: dict[str, Any]) -> dict[str, Any]:
        if "reload" in request:
            ours = Path(request["reload"]).resolve() == config_path.resolve()
            return await reload() if ours else {"other_config": True}
        options = request["options"]
        if isinstance(options.get("run_at"), str):
            with suppress(ValueError):  # the client then says what is wrong with it
                options["run_at"] = datetime.fromisoformat(options["run_at"])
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

    with control.address(folder / "control.sock") as address:
        return await asyncio.start_unix_server(
            converse, address, limit=_LONGEST_REQUEST_BYTES, backlog=4096
        )
