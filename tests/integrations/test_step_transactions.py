"""A step commits its own writes, and a suspension is no error for Sentry or OpenTelemetry."""

import json
import re
import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("observed_app")


@pytest.fixture
def app(app):
    shutil.copytree(FOLDER, app.folder, dirs_exist_ok=True)
    return app


def test_a_step_is_stored_only_if_its_writes_are_committed(app, client, sql, dsn):
    source = (FOLDER / "stepping.py").read_text()
    cases = re.findall(r"^(async )?def ((?:open|fine)_\w+)", source, re.MULTILINE)
    sql("create table orders (id integer primary key, is_paid boolean default false)")
    sql("insert into orders select generate_series(1, 100)")
    tables = [f'[handlers.{name}]\ncall = "stepping:{name}"\n' for name in ("in_sync", "in_async")]
    app.run(
        defaults=f'env = {{ APP_DSN = {json.dumps(dsn)} }}\nretry_on = ["Exception"]',
        toml="".join(tables) + "[queues.default]\nconcurrency = 1",
    )
    assert len(cases) == 18
    for row, (is_async, case) in enumerate(cases, 1):
        job_id = client.enqueue("in_async" if is_async else "in_sync", {"case": case, "row": row})
        job = client.wait(job_id, 30)
        stored = sql("select name from queued.step where job_id = %s", job_id)
        if case.startswith("fine"):
            assert job.state == "completed" and ("s",) in stored, (case, job.last_error)
            assert sql("select is_paid from orders where id = %s", row) == [(True,)], case
        else:
            assert (job.state, job.attempts, stored) == ("failed", 1, []), case
            library = "Django" if "django" in case else "SQLAlchemy"
            assert f"'s' was not stored, because it left its writes in an open {library}" in (
                job.last_error
            ), case


def test_a_suspension_is_reported_as_no_error(app, client):
    daemon = app.run(toml='[handlers.twice]\ncall = "suspending:twice"')
    assert client.wait(client.enqueue("twice"), 30).state == "completed"
    assert daemon.stop() == 0
    spans = map(json.loads, (app.folder / "spans.jsonl").read_text().splitlines())
    assert [(span["status"]["status_code"], span["events"]) for span in spans] == [
        ("UNSET", [])
    ] * 3
    assert (app.folder / "events.jsonl").read_text() == ""
    assert not daemon.events("job.output")
