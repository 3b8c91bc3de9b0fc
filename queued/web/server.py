"""Runs the application until SIGTERM or SIGINT."""

from __future__ import annotations

import signal
import socket

import uvicorn

from queued.config.locate import Database
from queued.logs import log
from queued.system import processes
from queued.system.systemd import Notifier
from queued.web import url_of
from queued.web.app import create_app
from queued.web.services import ServerOptions, Services


class _Server(uvicorn.Server):
    def __init__(self, services: Services) -> None:
        config = uvicorn.Config(
            create_app(services),
            log_config=None,
            access_log=False,  # an address may hold a sign-in key
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=10,
        )
        super().__init__(config)
        self._services = services
        self._notifier = Notifier()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._services.start()
        self._notifier.ready()
        for listener in sockets or ():
            log.info("web.ready", url=url_of(listener))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("web.stopping")
        self._notifier.stopping()
        self._services.stop()  # or uvicorn would wait for every open stream
        await super().shutdown(sockets)
        await self._services.client.close()


def run(database: Database, listener: socket.socket, settings: ServerOptions) -> None:
    processes.allow_many_descriptors()  # each stream takes one
    server = _Server(Services(database, settings))
    # After a clean stop uvicorn raises the signal again, which by default would kill the process.
    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, server.handle_exit)
    server.run([listener])
