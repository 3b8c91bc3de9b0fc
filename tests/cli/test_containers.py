"""`--tasks`, with no config file and no home."""

import shutil
from pathlib import Path

import pytest

from tests.cli.shell import Shell
from tests.support import container_tasks


@pytest.fixture
def bare(tmp_path, dsn, monkeypatch):
    monkeypatch.setenv("HOME", "/dev/null")
    for name in ("STATE_DIRECTORY", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    shutil.copy(Path(container_tasks.__file__), tmp_path / "shop.py")
    shell = Shell(tmp_path, dsn)
    with shell.client:
        yield shell


def test_a_module_and_a_dsn_are_enough_also_after_a_reload(bare):
    with bare.started("run --tasks shop --concurrency 2") as daemon:
        assert f"pid {daemon.pid}" in bare.ok("ping")
        assert "2 handlers" in bare.ok("reload")
        assert bare.sql("select queues from queued.daemon") == [({"default": 2},)]
        parent = bare.client.wait(bare.client.enqueue("shop.double_later", {"number": 21}), 30)
        assert bare.client.wait(parent.result, 30).result == 42


def test_check_takes_the_same_options(bare):
    assert "2 handlers" in bare.ok("check --tasks shop --concurrency 2")
    assert "--tasks: 'shop.py' is not" in bare.fails("check --tasks shop.py", 78)
