import os
import socket
import uuid

import pytest

from queued.system.systemd import Notifier


@pytest.fixture
def heard(monkeypatch):
    """Listens as systemd does. Call it for the messages since the last call."""
    name = uuid.uuid4().hex
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    monkeypatch.setenv("WATCHDOG_USEC", "10000000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind(f"\0{name}")

        def heard():
            messages = []
            while True:
                try:
                    messages.append(listener.recv(4096).decode())
                except BlockingIOError:
                    return messages

        yield heard


def test_each_state_is_a_message_of_its_own(heard):
    notifier = Notifier()
    notifier.ready()
    notifier.ping()
    notifier.extend_timeout(1.5)
    notifier.stopping()
    assert heard() == ["READY=1", "WATCHDOG=1", "EXTEND_TIMEOUT_USEC=1500000", "STOPPING=1"]
    assert notifier.watchdog_interval_seconds == 5


def test_children_cannot_inherit_the_socket(heard):
    Notifier()
    assert not {"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"} & set(os.environ)


def test_status_is_one_line_of_utf8_sent_when_it_changes(heard):
    notifier = Notifier()
    for text in ("日本\nREADY=1\ud800", "idle", "idle"):
        notifier.status(text)
    assert heard() == ["STATUS=日本 READY=1 ", "STATUS=idle"]


def test_a_full_socket_blocks_nothing_and_ready_follows(heard):
    notifier = Notifier()
    for _ in range(5000):
        notifier.ping()
    notifier.ready()
    assert "READY=1" not in heard()
    notifier.ping()
    assert heard() == ["READY=1", "WATCHDOG=1"]


def test_another_process_s_watchdog_is_left_alone(heard, monkeypatch):
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid() + 1))
    Notifier().ping()
    assert heard() == []


def test_without_a_socket_there_is_no_watchdog(heard, monkeypatch):
    monkeypatch.delenv("NOTIFY_SOCKET")
    notifier = Notifier()
    notifier.ready()
    assert (notifier.watchdog_interval_seconds, heard()) == (None, [])
