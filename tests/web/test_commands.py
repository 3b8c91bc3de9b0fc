import itertools
import re
import socket
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.cli.shell import Shell
from tests.support.processes import children, is_dead
from tests.support.waiting import eventually


@pytest.fixture
def shell(tmp_path, dsn):
    return Shell(tmp_path, dsn)


@pytest.fixture
def newcomer(tmp_path):
    shell = Shell(tmp_path, dsn=None)
    shell.write_project()
    return shell


def test_tokens_are_printed_once_stored_hashed_and_revoked_one_by_one(shell, server, sql):
    old, new = (shell.ok("token create shop --handlers 'b, a'") for _ in range(2))
    assert re.fullmatch(r"\S+\n", old)
    listed = shell.json("token list")
    assert [(each["name"], each["handlers"]) for each in listed] == [("shop", ["a", "b"])] * 2
    stored = str(sql("select *, encode(digest, 'escape') from queued.token"))
    assert old[10:30] not in stored + shell.ok("token list")
    shell.ok(f"token revoke shop --id {listed[0]['id']}")
    assert [server.caller(t.strip()).get("/api/jobs").status_code for t in (old, new)] == [401, 200]


def test_mistakes_are_sentences(shell, server):
    assert "token list" in shell.fails("token revoke nobody", 1)
    assert "only one of" in shell.fails("token create a --operator --handlers b", 2)
    assert "handler" in shell.fails("token create a --handlers ''", 2)
    assert "HOST:PORT" in shell.fails("serve --bind 8470", 2)
    assert "in use" in shell.fails(f"serve --bind {server.url.removeprefix('http://')}", 1)


def test_without_the_extra_serve_says_what_to_install_and_dev_works(newcomer, monkeypatch):
    (newcomer.folder / "sitecustomize.py").write_text("import sys; sys.modules['fastapi'] = None")
    monkeypatch.setenv("PYTHONPATH", str(newcomer.folder))
    shell = Shell(newcomer.folder, dsn=None)
    assert "[web]" in shell.fails("serve", 1)
    with shell.started("dev") as dev:
        assert any("no dashboard" in line for line in itertools.islice(dev.stderr, 2))
        assert shell.json("enqueue ok 7 --wait")["result"] == 7


def test_dev_prints_a_link_that_signs_in_though_its_port_is_taken(newcomer):
    with ExitStack() as stack:
        with suppress(OSError):  # then it is taken already
            stack.enter_context(socket.create_server(("127.0.0.1", 8470)))
        dev = stack.enter_context(newcomer.started("dev"))
        link = next(line for line in dev.stderr if line.startswith("Dashboard: ")).split()[1]
        page = httpx.get(link, follow_redirects=True, trust_env=False, timeout=30)
        assert page.url.path == "/" and "Keeping up" in page.text
        [dashboard] = children(dev, "queued.web")
    assert is_dead(dashboard)


def test_the_dashboard_does_not_outlive_a_killed_dev(newcomer):
    with newcomer.popen("dev") as dev:
        try:
            assert any(line.startswith("Dashboard: ") for line in dev.stderr)
            [dashboard] = children(dev, "queued.web")
        finally:
            dev.kill()
    eventually(lambda: is_dead(dashboard), "the dashboard's end")
