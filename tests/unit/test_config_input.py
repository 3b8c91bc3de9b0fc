"""Env files, cron lines and DSNs as people write them."""

import subprocess
from datetime import UTC, datetime

import pytest

from queued.config.cron import cron_line, next_after
from queued.config.env_file import read_env_file
from queued.errors import ConfigError
from queued.store.driver.dsn import checked_dsn


@pytest.fixture
def env_file(tmp_path, monkeypatch):
    monkeypatch.setenv("QUEUED_DSN", "password=hunter2")
    monkeypatch.setenv("HOME", "/home/app")
    return tmp_path / "app.env"


@pytest.mark.parametrize(
    "value",
    [
        "/opt/bin:${PATH}",
        '"/opt/bin:$PATH"',
        "'ab${c}d'",
        r"'a\\b\n'",
        r'"a\$b \\ \" \d"',
        "$EARLIER-${EARLIER}x",
        "${UNSET:-a}${EMPTY:-b}${EMPTY-c}",
        "~/bin:~/lib",
        "a#b # comment",
        "cost$",
        '"two\nlines"',
        "",
    ],
)
def test_an_env_files_value_is_what_a_shell_gives(env_file, value):
    env_file.write_text(f"EARLIER=one\nEMPTY=\nexport V={value}\n")
    script = '. "$1"; printf %s "$V"'
    by_shell = subprocess.check_output(["bash", "-c", script, "-", env_file], text=True)
    assert read_env_file(env_file)["V"] == by_shell


@pytest.mark.parametrize(
    "value",
    [
        "ab$hunter2",
        '"ab${hunter2}"',
        "${QUEUED_DSN}",
        "$2b$10$hunter2",
        "$(hunter2)",
        "`hunter2`",
        "${HOME:?hunter2}",
        r"C:\hunter2",
        r'"a\nhunter2"',
        r"'it\'s hunter2'",
    ],
)
def test_a_value_that_would_change_silently_is_refused_by_its_line(env_file, value):
    env_file.write_text(f"A=1\n\nV={value}\n")
    with pytest.raises(ConfigError, match=r"line 3: .*quotes") as caught:
        read_env_file(env_file)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("0 9 * * sat-sun", "0 9 * * 6,0"),
        ("0 9 * * Friday-Monday", "0 9 * * 5,6,0,1"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 ? * tues, thurs", "0 9 * * 2,4"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 0 1 nov-february *", "0 0 1 11,12,1,2 *"),
        ("*/60 */24 * * *", "0 0 * * *"),
    ],
)
def test_a_cron_line_is_read_as_meant(written, meant):
    line, moment = cron_line(written), datetime(2030, 1, 1, tzinfo=UTC)
    for _ in range(15):
        expected = next_after(meant, "UTC", moment)
        assert next_after(line, "UTC", moment) == expected
        moment = expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("*/90 * * * *", 'every = "90m"'),
        ("0 0-23/36 * * *", 'every = "36h"'),
        ("0 0 */45 * *", 'every = "45d"'),
        ("0 22-4/2 * * *", "22,0,2,4"),
        ("0 24 * * *", "bad hour, '24': use 0 to 23"),
        ("0 9 * * weekdays", "sun to sat"),
        ("0 0 31 4 *", "no such date"),
    ],
)
def test_a_refused_cron_line_comes_with_the_spelling_that_works(line, words):
    with pytest.raises(ValueError, match=words):
        cron_line(line)


@pytest.mark.parametrize("scheme", ["postgresql+psycopg", "postgres+asyncpg", " PostGIS"])
def test_a_url_may_be_written_as_applications_have_it(scheme):
    given = checked_dsn(f"{scheme}://app:p%40ss@db/shop")
    assert given == {"user": "app", "password": "p@ss", "host": "db", "dbname": "shop"}


@pytest.mark.parametrize(
    ("dsn", "words"),
    [
        ("mysql://u:hunter2@db/q", 'scheme "mysql"'),
        ("jdbc:postgresql://db/q?password=hunter2", 'scheme "jdbc:postgresql"'),
        ("postgresql://u:hunter2@db/q?ssl=require", '"ssl": write "sslmode"'),
        ("postgresql://u:hunter2@db/q?schema=public", '"schema": remove it'),
        ("hots=db password=hunter2", 'did you mean "host"'),
        ('"postgresql://u:hunter2@db/q"', "starts with a quote"),
        ("postgresql://u:%hunter2@db/q", "%25"),
        ("password='hunter2", "not closed"),
        ("password=a hunter2", "no '='"),
        ("password=a@ hunter2=b", "part of the password"),
        ("postgresql://u:a/?hunter2=b@db/q", "part of the password"),
    ],
)
def test_a_refused_dsn_names_the_part_and_never_the_password(dsn, words):
    with pytest.raises(ConfigError, match=words) as caught:
        checked_dsn(dsn)
    assert "hunter2" not in str(caught.value)
