import os
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from queued.config import locate, state_dirs
from queued.config.load import load
from queued.config.settings import RateLimit
from queued.errors import ConfigError
from tools import config_reference as reference

STARTER = Path(__file__).parents[2] / "etc/queued/queued.toml"
HANDLER = '[handlers.a]\ncall = "app:a"\n'
SCHEDULE = HANDLER + '[schedules.s]\nhandler = "a"\n'


@pytest.fixture
def write(tmp_path):
    def write(text, name="queued.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def mistakes(path):
    with pytest.raises(ConfigError) as caught:
        load(path)
    return str(caught.value).replace(f"{path.parent}/", "").splitlines()


def test_a_handler_needs_only_its_call(write, tmp_path):
    config = load(write(HANDLER))
    handler = config.handlers["a"]
    assert (handler.queue, handler.max_attempts, handler.recover) == ("default", 3, "retry")
    assert (handler.backoff, handler.timeout) == (timedelta(seconds=5), timedelta(hours=1))
    assert (handler.directory, handler.source) == (tmp_path, config.path)
    assert config.queues["default"].concurrency == 4
    assert config.daemon.python == Path(sys.executable)
    assert config.daemon.python_path == (tmp_path,)
    assert config.retention.failed == timedelta(days=30)


def test_a_handler_inherits_defaults_and_can_lift_them(write):
    defaults = '[defaults]\ntimeout = 30\nrate_limit = "100/m"\nmemory_limit = "1G"\n'
    handler = load(write(defaults + HANDLER + 'memory_limit = "None"')).handlers["a"]
    assert handler.timeout == timedelta(seconds=30)
    assert handler.rate_limit == RateLimit(100, timedelta(minutes=1))
    assert handler.memory_limit is None


def test_queues_poll_as_the_daemon_does_unless_they_say(write):
    text = '[daemon]\npoll_interval = "9s"\n[queues.fast]\npoll_interval = 0.5'
    queues = load(write(text)).queues
    assert queues["default"].poll_interval == timedelta(seconds=9)
    assert queues["fast"].poll_interval == timedelta(seconds=0.5)


def test_drop_ins_are_merged_with_paths_relative_to_themselves(write, tmp_path):
    drop_in = write(
        '[queues.q]\n[handlers.b]\ncommand = ["./b", "./x"]\nqueue = "q"', "conf.d/b.toml"
    )
    write("not toml", "conf.d/.#b.toml")
    os.utime(drop_in, (4e9, 4e9))
    config = load(write("[defaults]\nmax_attempts = 7"))
    handler = config.handlers["b"]
    assert handler.command == (str(tmp_path / "conf.d/b"), "./x")
    assert (handler.source, handler.max_attempts, handler.directory) == (drop_in, 7, tmp_path)
    assert config.modified_at == datetime.fromtimestamp(4e9, UTC)


def test_a_virtual_environments_python_stays_a_symlink(write, tmp_path):
    (tmp_path / "python").symlink_to(sys.executable)
    assert load(write('[daemon]\npython = "./python"')).daemon.python == tmp_path / "python"


def test_the_system_config_leads_to_the_services_state(write, tmp_path, monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    monkeypatch.setattr(state_dirs, "SYSTEM_STATE_DIR", tmp_path)
    path = write("")
    assert load(path).daemon.state_dir == Path("/state/queued")
    monkeypatch.setattr(locate, "SYSTEM_CONFIG", path)
    assert load(path).daemon.state_dir == tmp_path
    monkeypatch.setenv("STATE_DIRECTORY", "/first:/second")
    assert load(path).daemon.state_dir == Path("/first")


def test_variables_come_from_the_file_then_defaults_then_the_handler(write, monkeypatch):
    monkeypatch.setenv("QUEUED_DSN", "password=hunter2")
    write("\ufeffA=secret\r\n\r\nexport B='f'\r\nC=f\r\nD=${A}${QUEUED_DSN:-}\r\n", ".env")
    defaults = '[defaults]\nenv_file = ".env"\nenv = { B = "d", C = "d" }\n'
    config = load(write(defaults + HANDLER + 'env = { C = "own" }'))
    assert config.handlers["a"].env == {"A": "secret", "B": "d", "C": "own", "D": "secret"}
    assert "'secret'" not in repr(config)


def test_a_bad_line_of_an_env_file_is_named_and_not_quoted(write):
    write("A=1\n\n\nPASSWORD: hunter2\nB=2\nhunter2\n", ".env")
    [line] = mistakes(write(HANDLER + 'env_file = ".env"'))
    assert ".env: line 4, 6: write NAME=value" in line
    assert "hunter2" not in line


def test_a_file_saved_on_windows_gives_the_same_config(write):
    clean = load(write(HANDLER + 'recover = "fail"\n')).handlers
    saved = "\ufeff" + (HANDLER + '\nrecover = "Fail"\n').replace("\n", "\r\n")
    assert load(write(saved)).handlers == clean


def test_every_mistake_is_reported_at_once_with_file_key_and_fix(write):
    write(HANDLER + "[daemon]\n", "conf.d/more.toml")
    path = write(
        "[deamon]\n[defaults]\nmax_attempts = 0\n"
        + HANDLER
        + 'timout = 5\nqueue = "defualt"\nbackoff = "soon"\n'
        + '[schedules.s]\nhandler = "missing"\ncron = "0 0 30 2 *"\ntimezone = "Europe/Madird"'
    )
    found = {tuple(line.split(": ")[:2]): line for line in mistakes(path)}
    expected = {
        ("queued.toml", "deamon"): 'did you mean "daemon"?',
        ("queued.toml", "defaults.max_attempts"): "from 1 to 10000",
        ("queued.toml", "handlers.a.timout"): 'did you mean "timeout"?',
        ("queued.toml", "handlers.a.queue"): 'did you mean "default"?',
        ("queued.toml", "handlers.a.backoff"): '"30s"',
        ("queued.toml", "schedules.s.handler"): "add a [handlers.missing] table",
        ("queued.toml", "schedules.s.cron"): "never fire",
        ("queued.toml", "schedules.s.timezone"): 'did you mean "Europe/Madrid"?',
        ("conf.d/more.toml", "daemon"): "move it to queued.toml",
        ("conf.d/more.toml", "handlers.a"): "is also in queued.toml",
    }
    assert found.keys() == expected.keys()
    assert [fix for key, fix in expected.items() if fix not in found[key]] == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[daemon", "not valid TOML"),
        ('[log]\nlevel =\u00a0"info"', "U+00A0 (no-break space)"),
        ("[log]\nlevel = \u201cinfo\u201d", "U+201C (left double quotation mark)"),
        ("[log]\n\ufeff[daemon]", "U+FEFF"),
        ("[log]".encode("utf-16"), "save it as UTF-8"),
        ("daemon = 1", "must be a table"),
        ('[daemon]\nstale_after = "500ms"', "at least 1s"),
        ("[daemon]\nstale_after = nan", "100 years"),
        ("[daemon]\nstale_after = true", "number of seconds"),
        ('[daemon]\npython = "/no/python"', "not a program"),
        ('[log]\nlevel = "warn"', 'did you mean "warning"?'),
        ('[retention]\nfailed = "never"', '"forever" is allowed'),
        ("[queues]\nconcurrency = 4", "[queues.NAME]"),
        ("[queues.q]\nconcurrency = true", "whole number"),
        ('[defaults]\ncall = "a:b"', "cannot be a default"),
        ("[handlers.a]", "needs call or command"),
        ('[handlers."\\u001b"]\ncall = "a:b"', '"\\x1b": a name must be'),
        ('[handlers.a]\ncall = "app.mail.send"', '"app.mail:send"'),
        ('[handlers.a]\ncall = "app/mail.py:send"', '"app.mail:send"'),
        ('[handlers.a]\ncommand = "php a.php"', "no shell"),
        (HANDLER + 'command = ["a"]', "keep one"),
        (HANDLER + 'name = "b"', "unknown key"),
        (HANDLER + "[handlers.a.b]", '[handlers."a.b"]'),
        (HANDLER + "memory_limit = 512", '"512M"'),
        (HANDLER + 'rate_limit = "0/1m"', '"100/1m"'),
        (HANDLER + 'directory = "gone"', "not a folder"),
        (HANDLER + 'env_file = "gone"', "cannot be read"),
        (HANDLER + "env = { PORT = 80 }", "PORT must be text"),
        (SCHEDULE, "needs cron or every"),
        (SCHEDULE + 'cron = "@reboot"', "not a schedule"),
        (SCHEDULE + 'cron = "* * * * * *"', "five fields"),
        (SCHEDULE + 'every = "1d"\ntimezone = "Asia/Tokyo"', "no effect"),
        (SCHEDULE + 'every = "1d"\npayload = { day = 2020-01-01 }', "in quotes"),
        ('[schedules.s]\nevery = "1d"', "has no handler"),
        ('[schedules.s]\nevery = "1d"\nhandler = 1', "must be text"),
    ],
)
def test_one_mistake_gives_one_line(write, text, said):
    [line] = mistakes(write(text))
    assert line.startswith("queued.toml: ")
    assert said in line


def test_the_starter_is_valid_as_it_is_and_with_every_line_switched_on(write):
    starter = load(STARTER)
    assert starter.handlers == {}
    text = re.sub(r"(?m)^#(?=\S)(?!python =)", "", STARTER.read_text())
    full = load(write(text))
    assert list(full.schedules) == ["nightly-report"]
    assert (full.log, full.retention, full.queues) == (
        starter.log,
        starter.retention,
        starter.queues,
    )


def test_the_reference_page_is_current():
    assert reference.PAGE.read_text() == reference.render(), "python -m tools.config_reference"


def test_a_config_loads_after_a_deploy_has_deleted_the_working_directory(write, monkeypatch):
    path = write(HANDLER)
    (release := path.parent / "release").mkdir()
    monkeypatch.chdir(release)
    release.rmdir()
    assert load(path).handlers["a"].directory == path.parent
