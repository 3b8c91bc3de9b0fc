import hashlib
from pathlib import Path

import pytest

from queued.devdb import PrivatePostgres
from tests.cli.shell import Shell
from tests.store.test_upgrades import run
from tests.support.released import Released


@pytest.fixture
def newcomer(tmp_path):
    return Shell(tmp_path, dsn=None)


def test_the_demo_does_real_work_and_shows_each_kind_of_ending(newcomer):
    result = newcomer.run("dev --once")
    assert result.returncode == 0, result.stderr
    for event in ("job.completed", "job.retrying", "job.waiting", "job.failed"):
        assert event in result.stdout
    assert "Every sum matches" in result.stderr and "queued status" in result.stderr
    digest, path = (newcomer.folder / ".queued/SHA256SUMS").read_text().split("\n")[0].split("  ")
    assert digest == hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_other_commands_in_the_folder_find_the_private_database(newcomer):
    newcomer.write_project()
    with newcomer.started("dev"):
        assert newcomer.json("enqueue ok 7 --wait")["result"] == 7
        assert "Reloaded" in newcomer.ok("reload")
        assert "already in use" in newcomer.fails("dev", 1)
    assert not (newcomer.folder / "state").exists()


def test_a_configured_database_is_neither_used_by_dev_nor_replaced_by_its_own(newcomer):
    newcomer.write_project()
    newcomer.add_config(f"[database]\ndsn = 'host={newcomer.folder}/nowhere'\n")
    with newcomer.started("dev") as dev:
        assert "the configured one" in dev.stderr.readline()
        assert "nowhere" in newcomer.fails("enqueue ok", 1)


def test_it_upgrades_the_private_database_of_an_earlier_release(newcomer, tmp_path_factory):
    newcomer.write_project()
    with PrivatePostgres(newcomer.folder / ".queued") as postgres:
        run(postgres.dsn, Released(tmp_path_factory.mktemp("released")).schema_1)
        run(postgres.dsn, "select queued.enqueue('ok')")
    assert "job.completed" in newcomer.ok("dev --once")
