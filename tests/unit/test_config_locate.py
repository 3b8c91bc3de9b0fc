import subprocess
import sys
from pathlib import Path

import pytest

from queued.config import locate
from queued.config.locate import Database, configured_dsn, find_config, find_database
from queued.config.private import private_dsn
from queued.errors import ConfigError

CONFIG = Path("queued.toml")


@pytest.fixture(autouse=True)
def bare_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(locate, "SYSTEM_CONFIG", tmp_path / "system.toml")
    for name in ("QUEUED_CONFIG", "QUEUED_DSN", "QUEUED_SCHEMA", "CREDENTIALS_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)


def test_each_place_for_a_config_outranks_the_one_before(tmp_path, monkeypatch):
    assert find_config(None) is None
    for name in ("system.toml", "queued.toml"):
        Path(name).touch()
        assert find_config(None) == tmp_path / name
    Path("named.toml").touch()
    monkeypatch.setenv("QUEUED_CONFIG", "named.toml")
    assert find_config(None) == tmp_path / "named.toml"
    assert find_config(CONFIG) == tmp_path / CONFIG


def test_a_named_config_that_is_missing_is_not_passed_over(monkeypatch):
    CONFIG.touch()
    monkeypatch.setenv("QUEUED_CONFIG", "gone.toml")
    with pytest.raises(ConfigError, match=r"gone\.toml.*QUEUED_CONFIG"):
        find_config(None)


def test_each_source_of_a_dsn_outranks_the_one_before(tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="queued dev"):
        find_database()
    CONFIG.touch()
    assert find_database() == Database("dbname=queued", "queued")
    Path(".queued/data").mkdir(parents=True)
    assert find_database().dsn == private_dsn(tmp_path / ".queued")
    assert configured_dsn(None) is None
    Path("dsn").write_text("dbname=credential\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert find_database().dsn == "dbname=credential"
    Path("secret").write_bytes(b"\xef\xbb\xbfdbname=file\r\n")
    CONFIG.write_text('[database]\ndsn_file = "secret"\nschema = "jobs"')
    assert find_database() == Database("dbname=file", "jobs")
    monkeypatch.setenv("QUEUED_DSN", "dbname=environment")
    assert find_database() == Database("dbname=environment", "jobs")
    assert configured_dsn(CONFIG) == "dbname=environment"
    CONFIG.write_text("not read")
    assert find_database(dsn="dbname=given") == Database("dbname=given", "queued")


def test_the_private_database_is_found_beside_the_config(tmp_path):
    Path("app/.queued/data").mkdir(parents=True)
    Path("app/queued.toml").touch()
    assert find_database(Path("app/queued.toml")).dsn == private_dsn(tmp_path / "app/.queued")


def test_a_program_with_its_own_dsn_need_not_read_the_system_config(monkeypatch):
    locate.SYSTEM_CONFIG.symlink_to("what even root cannot read")
    with pytest.raises(ConfigError, match="cannot be read"):
        find_database()
    monkeypatch.setenv("QUEUED_DSN", "dbname=own")
    assert find_database().dsn == "dbname=own"


@pytest.mark.parametrize(
    "text",
    [
        '[databse]\ndsn = "password=hunter2"',
        '[database]\ndns = "password=hunter2"',
        '[database]\ndsn = ["password=hunter2"]',
        "[database]\ndsn = password=hunter2",
        '[database]\nschema = "password=hunter2"',
        'database = "password=hunter2"',
    ],
)
def test_a_mistake_never_falls_back_to_the_default_nor_shows_the_password(text):
    CONFIG.write_text(text)
    with pytest.raises(ConfigError, match=r"queued\.toml") as caught:
        find_database()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("schema", ["", "Jobs", "a;b", "a\n", "1a", "pg_jobs", "a" * 64])
def test_a_schema_is_a_plain_name(schema):
    with pytest.raises(ConfigError, match="lower-case"):
        find_database(dsn="", schema=schema)


def test_the_schema_argument_outranks_the_environment(monkeypatch):
    monkeypatch.setenv("QUEUED_SCHEMA", "outer")
    assert repr(find_database(dsn="password=hunter2")) == "Database(schema='outer')"
    assert find_database(dsn="", schema="inner").schema == "inner"


def test_producers_load_nothing_heavy():
    code = "import sys, queued.config.locate; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert not {"pydantic", "psycopg", "structlog"} & set(loaded.split())
