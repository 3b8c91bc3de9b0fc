"""The answering side of the control socket: pings, reloads, and handlers' enqueues and steps."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from queued.calling_job import EnqueueKey
from queued.client import AsyncClient, calls
from queued.config.locate import Database
from queued.errors import QueuedError
from queued.logs import log
from queued.protocol import control
from queued.protocol.steps import Step
from queued.supervisor.cluster.state_dir import StateDir
from queued.supervisor.step_writer import StepWriter
from queued.system.inbox import sleep_until_multiple

_MAX_REQUEST_BYTES = 256 * 1024 * 1024
_CHECK_INTERVAL_S = 2


class ControlServer:
    def __init__(
        self,
        state_dir: StateDir,
        database: Database,
        config_path: Path,
        reload: Callable[[], Awaitable[dict[str, Any]]],
        steps: StepWriter,
    ) -> None:
        self._steps = steps
        self._state_dir = state_dir
        self._config_path = config_path
        self._reload = reload
        # A unique key can wait for an application's open transaction, and must not hold up others.
        self._plain_client, self._keyed_client = (
            AsyncClient(database.dsn, schema=database.schema, max_connections=2) for _ in range(2)
        )
        self._server: asyncio.Server | None = None

    async def listen(self) -> None:
        self._close()
        with control.address(self._state_dir.folder / control.SOCKET) as address:
            self._server = await asyncio.start_unix_server(
                self._serve_client, address, limit=_MAX_REQUEST_BYTES, backlog=4096
            )

    def _close(self) -> None:
        if self._server:
            self._server.close()

    async def keep_listening(self) -> None:
        """Makes the daemon's folder and socket again if they are deleted."""
        try:
            while True:
                await sleep_until_multiple(_CHECK_INTERVAL_S)
                if not self._state_dir.is_intact():
                    await self._recreate()
        finally:
            self._close()

    async def _recreate(self) -> None:
        path = str(self._state_dir.path)
        try:
            self._state_dir.recreate()
            await self.listen()
        except OSError as error:
            log.error("state_dir.unusable", path=path, error=str(error))
        else:
            log.warning("state_dir.remade", path=path)

    async def _serve_client(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(OSError, ValueError, KeyError, asyncio.CancelledError):
            while line := await reader.readline():
                request = json.loads(line)
                try:
                    reply = await self._answer(request)
                except QueuedError as error:
                    reply = {"error": str(error), "type": type(error).__name__}
                writer.write(json.dumps(reply).encode() + b"\n")
                await writer.drain()

    async def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if "step" in request:
            await self._steps.store(request["batch"], request["job"], Step(*request["step"]))
            return {}
        if "steps_of" in request:
            return {"steps": await self._steps.load(request["steps_of"])}
        config = request.get("reload") or request.get("ping")
        if config and Path(config).resolve() != self._config_path.resolve():
            return {"other_config": True}
        if "ping" in request:
            return {"pid": os.getpid()}
        if "reload" in request:
            return await self._reload()
        options = request["options"]
        client = self._keyed_client if "unique_key" in options else self._plain_client
        once = EnqueueKey(*request["once"]) if request.get("once") else None
        submit = calls.submit_text(
            client, request["enqueue"], request["payloads"], options, request.get("job"), once=once
        )
        return {"ids": await client.session.perform(submit)}
