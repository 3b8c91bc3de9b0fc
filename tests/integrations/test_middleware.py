"""Middleware, `meta`, and the libraries that queued adds middleware for."""

import json
import shutil
from pathlib import Path

import psycopg
import pytest
from opentelemetry.sdk.trace import TracerProvider

from queued import InvalidValue
from queued.testing import run_handler
from tests.integrations.observed_app import scoped

META = {"request_id": "r-17"}


@pytest.fixture
def app(app):
    shutil.copytree(Path(__file__).with_name("observed_app"), app.folder, dirs_exist_ok=True)
    return app


def handlers(module, *names):
    return "".join(f'[handlers.{name}]\ncall = "{module}:{name}"\n' for name in names)


def test_middleware_wraps_handlers_and_meta_is_inherited(app, client):
    daemon = app.run(
        defaults='middleware = ["scoped:outer"]',
        toml=handlers("scoped", "parent", "child") + 'middleware = ["scoped:inner"]',
    )
    parent = client.wait(client.enqueue("parent", meta=META), 30)
    children = [client.wait(job_id, 30) for job_id in parent.result]
    assert [job.meta for job in children] == [{**META, "step": "2"}, META]
    assert [job.result for job in children] == [["outer r-17", "inner"]] * 2
    assert daemon.wait_for("job.completed", job_id=parent.id)["meta"] == META
    failed = client.wait(client.enqueue("child", {"a": 1}, meta=META), 30)
    assert failed.last_error == "LookupError: translated"
    assert client.wait(client.retry(failed.id), 30).meta == META


def test_check_names_a_middleware_that_cannot_work(app):
    problems = {"inner": "is async", "undecorated": "is a generator", "absent": "does not load"}
    table = '[handlers.{0}]\ncall = "scoped:parent"\nmiddleware = ["scoped:{0}"]\n'
    app.configure(toml="".join(map(table.format, problems)))
    done = app.cli("check")
    assert done.returncode != 0
    for name, problem in problems.items():
        assert f"its middleware scoped:{name} {problem}" in done.stdout + done.stderr


def test_run_handler_takes_middleware_and_meta():
    run = run_handler(scoped.child, meta=META, middleware=[scoped.outer, scoped.inner])
    assert run.result == ["outer r-17", "inner"]


def test_python_and_sql_have_the_same_limits_on_meta(client, sql):
    many = {str(n): "" for n in range(33)}
    for meta in ([], {"a": 1}, {"a": ["b"]}, {"": "a"}, {"k" * 101: ""}, {"k": "ñ" * 2048}, many):
        with pytest.raises(InvalidValue) as refused:
            client.enqueue("work", meta=meta)
        with pytest.raises(psycopg.Error) as refused_in_sql:
            sql("select queued.enqueue('work', meta => %s)", json.dumps(meta))
        assert refused_in_sql.value.diag.message_primary == str(refused.value)
    full = {"k": "x" * 4095}
    with TracerProvider().get_tracer("web").start_as_current_span("request"):
        assert client.get(client.enqueue("work", meta=full)).meta == full


def test_one_trace_and_one_event_for_each_exception(app, client):
    daemon = app.run(
        defaults='env = { CARD = "4111-secret" }',
        toml=handlers("lazy", "first", "second")
        + '[handlers.env]\ncommand = ["sh", "-c", "echo $TRACEPARENT > traceparent"]\n'
        + "[queues.default]\nconcurrency = 1",
    )
    with TracerProvider().get_tracer("web").start_as_current_span("request") as request:
        failed = client.wait(client.enqueue("first", {"card": "4111-secret"}), 30)
        first = client.wait(client.enqueue("first"), 30)
        command = client.wait(client.enqueue("env"), 30)
    second = client.wait(first.result, 30)
    assert daemon.stop() == 0

    def read(name):
        return map(json.loads, (app.folder / name).read_text().splitlines())

    spans = {int(span["attributes"]["messaging.message.id"]): span for span in read("spans.jsonl")}
    origin = request.get_span_context()
    assert {int(span["context"]["trace_id"], 16) for span in spans.values()} == {origin.trace_id}
    assert int(spans[first.id]["parent_id"], 16) == origin.span_id
    assert spans[second.id]["parent_id"] == spans[first.id]["context"]["span_id"]
    assert spans[first.id]["attributes"]["messaging.operation.name"] == "process"
    assert [link["context"]["span_id"] for link in spans[first.id]["links"]] == [
        spans[first.id]["parent_id"]
    ]
    statuses = [spans[job.id]["status"]["status_code"] for job in (failed, first, second)]
    assert statuses == ["ERROR", "UNSET", "ERROR"]
    assert (app.folder / "traceparent").read_text().strip() == command.meta["traceparent"]
    events = list(read("events.jsonl"))
    assert sorted(int(event["tags"]["queued.job_id"]) for event in events) == [failed.id, second.id]
    assert "4111-secret" not in json.dumps(events)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["add_row", "add_row_async"])
def test_a_job_does_not_inherit_a_transaction_or_a_broken_connection(name, app, client, sql, dsn):
    sql("create table rows (id integer primary key)")
    app.run(
        defaults=f"env = {{ APP_DSN = {json.dumps(dsn)} }}",
        toml=handlers("lazy", name, "django_pid") + "[queues.default]\nconcurrency = 1",
    )
    # The first job imports SQLAlchemy, and the fifth fails in its flush.
    payloads = [{"id": n, "raises": n in (1, 3)} for n in (1, 2, 3, 4, 4, 5)]
    jobs = [client.wait(client.enqueue(name, payload), 30) for payload in payloads]
    assert [job.state for job in jobs] == ["failed", "completed"] * 3
    assert sql("select id from rows order by id") == [(2,), (4,), (5,)]

    pid = client.wait(client.enqueue("django_pid"), 30).result
    assert client.wait(client.enqueue("django_pid"), 30).result == pid
    assert sql("select pg_terminate_backend(%s, 10000)", pid) == [(True,)]
    assert client.wait(client.enqueue("django_pid"), 30).result not in (None, pid)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["leave_row", "leave_row_async"])
def test_a_job_that_did_not_complete_passes_no_transaction_on(name, app, client, sql, dsn):
    sql("create table rows (id integer primary key)")
    app.run(
        defaults=f"env = {{ APP_DSN = {json.dumps(dsn)} }}",
        toml=handlers("lazy", name) + "[queues.default]\nconcurrency = 1",
    )
    # The first job imports SQLAlchemy. After each ending, another job commits a row of its own.
    endings = ["fail", "fail", "wait", "dict", "unstorable", "raise", "sleep"]
    for number, how in enumerate(endings, 1):
        client.enqueue(name, {"id": -number, "how": how}, max_attempts=1)
        assert (
            client.wait(client.enqueue(name, {"id": number, "how": None}), 30).state == "completed"
        )
    assert sql("select id from rows order by id") == [(n + 1,) for n in range(len(endings))]
