"""The answering side of the control socket: pings, reloads, and handlers' enqueues and steps."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, get_args

import msgspec

from queued.client import AsyncClient, enqueueing
from queued.config.locate import Database
from queued.errors import QueuedError
from queued.logs import log
from queued.protocol import control
from queued.supervisor import step_requests
from queued.supervisor.cluster.state_dir import StateDir
from queued.supervisor.step_writer import StepWriter
from queued.system.inbox import sleep_until_multiple

_MAX_REQUEST_BYTES = 256 * 1024 * 1024
_CHECK_INTERVAL_S = 2
_REQUEST_TYPES = {kind.__name__: kind for kind in get_args(control.Request)}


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
        with closing(writer), suppress(OSError, ValueError, asyncio.CancelledError):
            while line := await reader.readline():
                try:
                    answer = await self._answer(_decode(line))
                except QueuedError as error:
                    answer = control.Refused.of(error)
                writer.write(control.encode(answer))
                await writer.drain()

    async def _answer(self, request: control.Request) -> control.Answer:
        match request:
            case control.StoreSteps():
                return await self._steps.store(request)
            case control.LoadSteps() | control.LoadChildren() | control.ReadJobs():
                return await self._steps.read(request)
            case control.StartChildren(batch):
                client = self._client_for(*(each.options for each in request.children))
                token = self._steps.claim_of(batch).token
                return await client.session.perform(step_requests.start_children(request, token))
            case control.CompareQueues(batch):
                claim = self._steps.claim_of(batch)
                handlers = {name: route.handler for name, route in claim.routes.items()}
                return step_requests.compare_queues(request, claim.queue, handlers)
            case control.Enqueue(name, payloads, options, from_job, once):
                client = self._client_for(options)
                submit = enqueueing.submit_text(
                    client, name, payloads, options, from_job, once=once
                )
                return control.Enqueued(await client.session.perform(submit))
        if request.config and Path(request.config).resolve() != self._config_path.resolve():
            return control.OtherConfig()
        if isinstance(request, control.Ping):
            return control.Alive(os.getpid())
        return control.Reloaded(await self._reload())

    def _client_for(self, *options: dict[str, str]) -> AsyncClient:
        has_key = any("unique_key" in each for each in options)
        return self._keyed_client if has_key else self._plain_client


def _decode(line: bytes) -> control.Request:
    try:
        name, fields = json.loads(line)
        request: control.Request = msgspec.convert(fields, _REQUEST_TYPES[name])
    except (ValueError, TypeError, KeyError, msgspec.ValidationError):
        raise QueuedError(
            "The daemon cannot read the request. If queued has been upgraded, restart the daemon."
        ) from None
    return request
