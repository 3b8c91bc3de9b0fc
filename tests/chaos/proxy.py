"""A network that can be made to fail, between PostgreSQL's clients and its Unix socket."""

import re
import socket
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from psycopg.conninfo import conninfo_to_dict, make_conninfo

# The message that ends a reply. With an "I" after it, no transaction is open: all is committed.
_READY = b"Z\0\0\0\x05"
_PANIC = b"SPANIC\0VPANIC\0C58030\0Mcould not fdatasync file\0\0"
# The messages that prepare a named statement, and that start a run of one.
_PARSE = re.compile(rb"P....([^\0]+)\0([^\0]*)", re.DOTALL)
_BIND = re.compile(rb"B....\0([^\0]+)\0", re.DOTALL)


@dataclass
class Trap:
    """Catches one reply: the first that holds `reply`, to a request that holds `request`."""

    action: str
    request: bytes
    reply: bytes
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)

    def catches(self, data):
        return self.reply in data and (self.action == "choke" or _READY + b"I" in data)


class Proxy:
    def __init__(self, dsn):
        given = conninfo_to_dict(dsn)
        name = f".s.PGSQL.{given['port']}"
        self._upstream = f"{given['host']}/{name}"
        self._folder = tempfile.TemporaryDirectory(prefix="proxy-", dir="/tmp")  # a short path
        self.dsn = make_conninfo(dsn, host=self._folder.name)
        self._flowing = threading.Event()
        self._flowing.set()
        self._trap = None
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"{self._folder.name}/{name}")
        self._listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resume()
        self.disarm()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()

    def stall(self):
        """Forwards nothing, and closes nothing."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def disarm(self):
        if trap := self._trap:
            self._trap = None
            trap.released.set()

    def lose_reply(self, request, reply=""):
        """Hangs up after the commit, before the client has heard of it."""
        return self._set_trap("lose", request, reply)

    def panic_in_reply(self, request):
        """Answers as a server does that has written the commit, and then fails to flush it."""
        return self._set_trap("panic", request, "")

    def delay_reply(self, request, reply=""):
        """Keeps a reply from the client, after the commit, until it is released."""
        return self._set_trap("delay", request, reply)

    def choke_reply(self, request, reply=""):
        """Stops reading a reply until it is released. A long one then keeps the server waiting."""
        return self._set_trap("choke", request, reply)

    def _set_trap(self, action, request, reply):
        self._trap = Trap(action, request.encode(), reply.encode())
        return self._trap

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            self._flowing.wait()
            server.connect(self._upstream)
            armed = []
            requests = threading.Thread(
                target=self._carry_requests, args=[client, server, armed], daemon=True
            )
            requests.start()
            with suppress(OSError):
                self._carry_replies(server, client, armed)
            client.shutdown(socket.SHUT_RDWR)
            requests.join()

    def _carry_requests(self, client, server, armed):
        prepared = {}
        with suppress(OSError):
            while data := client.recv(1 << 18):
                self._flowing.wait()
                if parse := _PARSE.match(data):
                    prepared[parse[1]] = parse[2]
                elif trap := self._trap:
                    bind = _BIND.match(data)
                    if trap.request in prepared.get(bind and bind[1], b"") + data:
                        armed[:] = [trap]
                server.sendall(data)
        self._flowing.wait()
        with suppress(OSError):
            server.shutdown(socket.SHUT_WR)

    def _carry_replies(self, server, client, armed):
        while data := server.recv(1 << 18):
            if armed:
                trap = armed.pop()
                while _READY not in data and not trap.catches(data):
                    if not (more := server.recv(1 << 18)):
                        break
                    data += more
                if trap.catches(data) and not trap.sprung.is_set():
                    trap.sprung.set()
                    if trap.action == "panic":
                        client.sendall(b"E" + (4 + len(_PANIC)).to_bytes(4) + _PANIC)
                    if trap.action in ("lose", "panic"):
                        return
                    trap.released.wait()
            self._flowing.wait()
            client.sendall(data)
        self._flowing.wait()
