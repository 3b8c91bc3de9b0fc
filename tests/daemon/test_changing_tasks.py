"""Values on their way through the database, and pending jobs that a change of their task breaks."""

from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from queued import supervisor
from queued.config.load import load
from queued.store.reports import pending_payloads
from queued.supervisor.maintenance.misfits import describe_misfits
from tests.support import changing_tasks
from tests.support.changing_tasks import Patch, mail, postpone

SOURCE = Path(changing_tasks.__file__).read_text()
WITHOUT_COPY = SOURCE.replace(', copy_to: str = ""', "")
TASKS = 'tasks = ["changing"]'


def test_values_arrive_and_jobs_that_no_longer_fit_are_counted(app, client):
    app.write("changing.py", SOURCE)
    daemon = app.run(daemon=TASKS)
    start = datetime(2030, 3, 28, 9, tzinfo=ZoneInfo("Europe/Madrid"))
    end, changes = postpone.using(client=client).enqueue(start, Patch(city="Lima")).result(30)
    assert (end.isoformat(), end.tzinfo) == ("2030-04-04T09:00:00+02:00", start.tzinfo)
    assert changes == {"city": "Lima"}
    assert client.jobs()[0].result == [end.isoformat(), changes]

    later = mail.using(client=client, delay="1h")
    later.enqueue("ana")
    first, _ = (later.enqueue("ana", "hunter2").id for _ in range(2))
    app.write("changing.py", WITHOUT_COPY)
    warning = (
        f"mail: 2 pending jobs no longer fit, and will fail. Job {first}: copy_to: is not expected."
    )
    for command in ("check", "reload"):
        done = app.cli(command)
        assert (done.returncode, done.stderr.strip()) == (0, warning)
    assert daemon.wait_for("daemon.jobs_do_not_fit", handler="mail", job_id=first)["count"] == 2

    app.write("changing.py", SOURCE.replace('copy_to: str = ""', "**others"))
    done = app.cli("reload")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_READ", 4), ("MAX_BYTES", 51), ("MAX_SCANNED", 7)]
)
def test_only_part_of_a_large_backlog_is_read_and_each_task_has_a_share(
    app, client, monkeypatch, limit, value
):
    app.write("changing.py", WITHOUT_COPY)
    config = supervisor.with_tasks(load(app.configure(daemon=TASKS)))
    client.enqueue_many("mail", [{"to": "a", "copy_to": "b"}] * 6)
    client.enqueue_many("postpone", [{}] * 6)
    monkeypatch.setenv("QUEUED_DSN", app.dsn)
    monkeypatch.setattr(pending_payloads, limit, value)
    mails, postponements, note = describe_misfits(config)
    assert mails.startswith("mail: at least ")
    assert postponements.startswith("postpone: at least ")
    assert f"only {4 if limit == 'MAX_BYTES' else value} of its jobs" in note


def test_check_passes_without_a_database(app):
    app.write("changing.py", SOURCE)
    app.configure(daemon=TASKS)
    done = app.cli("check", env={"QUEUED_DSN": f"host={app.folder} dbname=absent"})
    assert done.returncode == 0
    assert "Pending jobs were not checked" in done.stderr
