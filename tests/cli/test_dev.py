import hashlib
import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

import queued
from queued.devdb import PrivatePostgres
from tests.cli.shell import TASKS, Shell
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
        run(postgres.dsn, Released(tmp_path_factory.mktemp("released")).schema)
        run(postgres.dsn, "select queued.enqueue('ok')")
    assert "job.completed" in newcomer.ok("dev --once")


def test_saving_reloads_and_a_broken_save_keeps_the_old_code(newcomer):
    newcomer.write_project()
    folder = newcomer.folder
    (folder / "env").mkdir()
    (folder / "env/pyvenv.cfg").touch()
    with newcomer.started("dev") as dev, queued.Client(printed_dsn(dev)) as client:

        def save(name, text):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / "saving").write_text(text)
            (folder / "saving").rename(folder / name)
            return next(line for line in dev.stdout if "daemon.reload" in line)

        def result_of(name):
            return client.wait(client.enqueue(name, 1), 30).result

        assert "daemon.reloaded" in save("tasks.py", TASKS.replace("return payload", "return 2"))
        assert result_of("ok") == 2
        assert "SyntaxError" in save("tasks.py", "def ok(:")
        assert result_of("ok") == 2
        assert "daemon.reloaded" in save("tasks.py", TASKS)
        assert "daemon.reloaded" in save("conf.d/new.toml", '[handlers.new]\ncall = "tasks:ok"')
        assert result_of("new") == 1
        assert "max_atempts" in save("conf.d/new.toml", "[handlers.new]\nmax_atempts = 1")

        watches = "".join(map(Path.read_text, descriptors_of_inotify(dev.pid)))
        watched = {int(inode, 16) for inode in re.findall(r"inotify wd:\w+ ino:(\w+)", watches)}
        assert folder.stat().st_ino in watched
        assert not watched & {(folder / name).stat().st_ino for name in ("env", ".queued")}


def printed_dsn(dev):
    return shlex.split(dev.stderr.readline().partition("QUEUED_DSN=")[2])[0]


def descriptors_of_inotify(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if "inotify" in str(link.readlink()):
                yield Path(f"/proc/{pid}/fdinfo", link.name)
