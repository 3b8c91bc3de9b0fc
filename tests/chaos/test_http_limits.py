"""The stated limits through HTTP, just within them and far beyond, with the server capped."""

import itertools
import json
import socket
from contextlib import ExitStack

import httpx
import psutil
import pytest

from queued.system import processes
from tests.web.server import Server, enqueue

MIB = 1024 * 1024


@pytest.fixture
def server(dsn):
    with Server(dsn, "--poll-rate", "100000") as server:
        psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_AS, (1024 * MIB,) * 2)
        yield server
        assert not server.process.events("library.log", level="error")


def test_jobs_within_the_limits_are_stored_and_none_beyond(server, sql):
    ana = server.as_("ana", max_priority=10**9)
    first = enqueue(ana, "é" * 200, unique_key="😀" * 200, serial_key="😀" * 200)
    within = [
        {"payload": "x" * (16 * MIB - 2)},
        {"payload": [[]] * MIB},
        {"payload": json.loads("[" * 200 + "]" * 200)},
        {"max_attempts": 10_000, "priority": 10**9, "delay": "100y"},
        {"priority": -(10**9), "run_at": "9000-01-01T00:00:00Z"},
        {"after": [first] * 100_000},
    ]
    for fields in within:
        enqueue(ana, **fields)
    for field, value, words in [
        ("payload", json.dumps("x" * (16 * MIB - 1)), "16 MiB"),
        ("payload", "[" * 201 + "]" * 201, "200 levels"),
        ("payload", "[" * 5_000_000 + "]" * 5_000_000, "200 levels"),
        ("unique_key", json.dumps("k" * 16 * MIB), "200 characters"),
        ("max_attempts", 10**100, "10000"),
        ("priority", 10**100, "1000000000"),
        ("delay", json.dumps("9" * MIB + "s"), "not a duration"),
        ("run_at", '"9999-01-01T00:00:00Z"', "9000"),
        ("after", [1] * 5_000_000, "100000"),
        ("0", "0" + "".join(f',"{n}":0' for n in range(1_400_000)), "not a field"),
    ]:
        refusal = ana.post("/api/jobs", content=f'{{"name": "work", "{field}": {value}}}')
        assert refusal.status_code in (400, 422), field
        assert words in refusal.text and len(refusal.text) < 400, refusal.text[:400]
    assert ana.post("/api/jobs", content=itertools.repeat(b" " * MIB, 2048)).status_code == 413
    assert sql("select count(*) from queued.jobs") == [(1 + len(within),)]


def test_a_page_holds_200_jobs_or_16_mib(server, client):
    ana = server.as_("ana")
    client.enqueue_many("small", [{}] * 201, owner="ana")
    assert len(ana.get("/api/jobs?limit=200").json()) == 200
    assert ana.get(f"/api/jobs?limit={10**100}").status_code == 422
    client.enqueue_many("large", ["x" * 6 * MIB] * 10, owner="ana")
    assert len(ana.get("/api/jobs?limit=200").json()) == 2


def test_a_token_may_have_1000_streams_open(server):
    token = server.token("ana")
    path = f"/api/jobs/{enqueue(server.caller(token))}/events"
    request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n"
    url = httpx.URL(server.url)
    processes.allow_many_descriptors()
    statuses = []
    with ExitStack() as streams:
        for _ in range(1010):
            stream = streams.enter_context(socket.create_connection((url.host, url.port), 30))
            stream.sendall(request.encode())
            statuses.append(stream.recv(12)[-3:])
        assert statuses == [b"200"] * 1000 + [b"429"] * 10
        assert server.anyone.get("/healthz").status_code == 200
