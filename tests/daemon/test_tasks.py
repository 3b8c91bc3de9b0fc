"""Tasks under a real daemon, and how it finds them."""

import shutil
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest

import queued
from queued import supervisor
from queued.config.load import load
from tests.support import typed

SUPPORT = Path(typed.__file__).parent
ORDER = uuid4()


@pytest.fixture
def app(app):
    for name in ("typed.py", "typed_mistakes.py"):
        shutil.copy(SUPPORT / name, app.folder)
    return app


def test_tasks_run_with_their_settings_and_enqueue_through_the_daemon(app, client):
    def run(name, payload, **options):
        return client.wait(client.enqueue(name, payload, **options), 30)

    override = '[handlers.settings]\nmax_attempts = 7\nenv = { A = "table" }'
    defaults = 'max_attempts = 2\nenv = { A = "default", B = "default", C = "default" }'
    app.run(daemon='tasks = ["typed"]', defaults=defaults, toml=override)
    assert run("settings", {}).result == [7, "table", "decorator", "default"]

    handles = typed.invoice.using(client=client)
    order = {"order": str(ORDER)}
    children = run("typed.parent", order, meta={"request": "r-1"}).result
    assert [handles.handle(each).result(30) for each in children] == [(ORDER, Decimal(2))] * 2
    assert client.get(children[0]).max_attempts == 5
    [delayed] = run("typed.async_parent", order, meta={"request": "r-1"}).result
    assert [client.get(each).meta for each in (*children, delayed)] == [{"request": "r-1"}] * 3
    assert handles.handle(delayed).cancel().state == "cancelled"
    with pytest.raises(queued.JobFailed, match="was cancelled"):
        handles.handle(delayed).result(30)

    with pytest.raises(queued.JobFailed, match="order: Input should be a valid UUID") as failed:
        handles.handle(client.enqueue("typed.invoice", {"order": "hunter2"})).result(30)
    assert failed.value.job.attempts == 1
    assert "hunter2" not in repr(failed.value.job.history)

    source = (SUPPORT / "typed.py").read_text()
    app.write("typed.py", source.replace("max_attempts=5", "max_attempts=0"))
    assert 'typed.invoice".max_attempts: must be a whole number' in app.cli("reload").stderr
    app.write("typed.py", source.replace("def parent", "def renamed"))
    assert app.cli("reload").returncode == 0
    assert run("typed.renamed", order).state == "completed"


def test_every_mistake_in_decorators_tables_and_schedules_is_reported(app):
    toml = """
        [handlers."typed.invoce"]
        [handlers.settings]
        call = "os:getcwd"
        [schedules.good]
        handler = "typed.invoice"
        every = "1h"
        [schedules.bad]
        handler = "typed.parnet"
        every = "1h"
    """
    config = load(app.configure(daemon='tasks = ["typed", "typed_mistakes"]', toml=toml))
    with pytest.raises(queued.ConfigError) as refused:
        supervisor.with_tasks(config)
    expected = [
        'typed_mistakes.py: "typed_mistakes.misspelt".max_atempts: unknown key: did you mean',
        ".timeout: ",
        '.queue: no queue is named "nowhere"',
        ".call: is not for a task",
        "twin: is the name of both typed_mistakes:first and typed_mistakes:second",
        'has no call, and is no task: did you mean "typed.invoice"?',
        "handlers.settings: is also a task's name",
        'schedules.bad.handler: no handler is named "typed.parnet": did you mean "typed.parent"?',
    ]
    assert [text for text in expected if text not in str(refused.value)] == []
    assert len(str(refused.value).splitlines()) == len(expected)


@pytest.mark.parametrize(
    ("module", "problem"),
    [("absent", "cannot load absent: ModuleNotFoundError"), ("json", "no function there has")],
)
def test_a_module_without_tasks_is_a_mistake(app, module, problem):
    with pytest.raises(queued.ConfigError, match=f"daemon.tasks: .*{problem}"):
        supervisor.with_tasks(load(app.configure(daemon=f'tasks = ["{module}"]')))


def test_check_says_when_a_plain_handler_was_meant_to_be_a_task(app):
    tables = {"a": "meant_as_a_task", "b": "invoice", "c": "plain_wait"}
    app.configure(toml="".join(f'[handlers.{k}]\ncall = "typed:{v}"\n' for k, v in tables.items()))
    first, second = app.cli("check").stderr.splitlines()
    assert "expects order to be uuid.UUID" in first
    assert "@queued.task" in first
    assert "calls the task typed.invoice" in second
