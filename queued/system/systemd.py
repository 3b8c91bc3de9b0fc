"""Reports the daemon's state to systemd. Outside systemd, every call does nothing."""

from __future__ import annotations

import os

from sdnotify import SystemdNotifier

_MAX_STATUS_LENGTH = 500


class Notifier:
    """Sends sd_notify messages. It never blocks and never raises.

    Create only one in a process. It removes systemd's variables from the environment, so that
    child processes cannot send notifications in the daemon's name.
    """

    def __init__(self) -> None:
        self._systemd = _connect()
        self._status: str | None = None
        self._unsent: list[str] = []
        os.environ.pop("NOTIFY_SOCKET", None)
        timeout_usec = os.environ.pop("WATCHDOG_USEC", "")
        is_ours = os.environ.pop("WATCHDOG_PID", "") in ("", str(os.getpid()))
        #: How often to call `ping`: half of the unit's WatchdogSec.
        self.watchdog_interval_seconds: float | None = None
        if self._systemd and is_ours and timeout_usec.isdecimal():
            self.watchdog_interval_seconds = int(timeout_usec) / 2e6 or None

    @property
    def is_connected(self) -> bool:
        return self._systemd is not None

    def ready(self) -> None:
        self._announce("READY=1")

    def stopping(self) -> None:
        self._announce("STOPPING=1")

    def ping(self) -> None:
        self._announce()
        if self.watchdog_interval_seconds:
            self._send("WATCHDOG=1")

    def status(self, text: str) -> None:
        """Set the line that `systemctl status` shows."""
        self._announce()
        if text == self._status:
            return
        # A newline would start another assignment.
        line = "".join(c if c.isprintable() else " " for c in text[:_MAX_STATUS_LENGTH])
        if self._send(f"STATUS={line}"):
            self._status = text

    def extend_timeout(self, seconds: float) -> None:
        """Ask for this much more time to start or to stop."""
        self._send(f"EXTEND_TIMEOUT_USEC={round(seconds * 1e6)}")

    def _announce(self, *states: str) -> None:
        """Sends state changes. If the socket is full, they are kept and sent by the next call."""
        self._unsent += states
        while self._unsent and self._send(self._unsent[0]):
            del self._unsent[0]

    def _send(self, message: str) -> bool:
        if self._systemd:
            try:
                # sdnotify encodes as Latin-1, and systemd reads UTF-8.
                self._systemd.notify(message.encode().decode("latin-1"))
            except OSError:
                return False
        return True


def _connect() -> SystemdNotifier | None:
    if not os.environ.get("NOTIFY_SOCKET"):
        return None
    try:
        systemd = SystemdNotifier(debug=True)  # Without `debug` it hides a failure to send.
    except OSError:
        return None
    systemd.socket.setblocking(False)
    return systemd
