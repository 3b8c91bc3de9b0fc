"""The programs in docs/examples, run by a real daemon with the real interpreters."""

import gzip
import json

import psycopg
import pytest

from tests.docs.pages import DOCS

EXAMPLES = DOCS / "examples"
ADDRESSES = [f"o'neil{number}@example.com" for number in range(250)]


def test_the_shell_example_compresses_a_file_and_retries_a_missing_one(app, client):
    path = app.write('-a "odd" name', "hello")
    app.run(toml=f'[handlers.compress]\ncommand = ["{EXAMPLES}/compress.sh"]')
    ids = client.enqueue_many("compress", [{"path": path.name}, {"path": "missing"}])
    done, missing = (client.wait(job_id, 30) for job_id in ids)
    assert (done.message, done.result) == ("Compressed", {"path": f"{path.name}.gz"})
    assert gzip.decompress((app.folder / done.result["path"]).read_bytes()) == b"hello"
    assert (missing.state, missing.attempts) == ("failed", 3)


@pytest.fixture
def php(app, dsn, sql):
    sql("create table subscribers (email text primary key)")
    app.write("list.txt", "\ufeff" + "\r\n\r\n".join(ADDRESSES))
    app.run(
        toml=f'[handlers.import]\ncommand = ["php", "{EXAMPLES}/import.php"]\n'
        f"env = {{ APP_DSN = {json.dumps(f'pgsql:{dsn}')} }}"
    )


def welcomed(client):
    return [job.payload["to"] for job in client.jobs(name="send-welcome", limit=999)[::-1]]


def test_the_php_example_enqueues_by_sql_once_for_each_row(php, client):
    for _ in range(2):
        job = client.wait(client.enqueue("import", {"path": "list.txt"}), 30)
        assert (job.state, job.result) == ("completed", {"addresses": 250}), job.history
        assert welcomed(client) == ADDRESSES
    job = client.wait(client.enqueue("import", {"path": "missing"}), 30)
    assert (job.state, job.attempts, job.message) == ("failed", 1, "The file cannot be read.")


def test_the_php_example_reports_progress_and_stops_at_a_safe_point(php, app, client, dsn):
    with psycopg.connect(dsn) as in_the_way:
        in_the_way.execute("insert into subscribers values (%s)", [ADDRESSES[100]])
        job_id = client.enqueue("import", {"path": "list.txt"})
        app.until(lambda: client.get(job_id).percent == 40)
        assert client.get(job_id).phase == "importing"
        assert client.cancel(job_id).state == "cancel_requested"
        app.until(lambda: list(app.folder.rglob(f"cancel-{job_id}")))
        in_the_way.rollback()
    assert client.wait(job_id, 30).state == "cancelled"
    assert welcomed(client) == ADDRESSES[:200]
