"""What a producer is told when its call is interrupted, or loses the database on the way."""

import signal

import psycopg
import pytest

import queued
from tests.cli.shell import Shell
from tests.support.waiting import eventually


@pytest.fixture
def far_shell(tmp_path, proxy):
    return Shell(tmp_path, proxy.dsn)


@pytest.mark.parametrize("connect", [None, psycopg.connect])
def test_a_server_that_panics_in_the_commit_may_have_stored_the_job(proxy, client, connect):
    connection = connect and connect(proxy.dsn)
    if connection:
        connection.autocommit = True
    proxy.panic_in_reply(".submit(")
    with queued.Client(proxy.dsn) as far, pytest.raises(queued.CommitUnknown):
        far.enqueue("work", connection=connection)
    assert len(client.jobs()) == 1


def test_a_retry_whose_reply_is_lost_says_that_it_may_have_been_made(far_shell, proxy, client):
    job_id = client.cancel(client.enqueue("work")).id
    proxy.lose_reply(".retry(")
    error = far_shell.fails(f"retry {job_id}", 1)
    assert client.get(job_id).retried_as
    assert "may have been committed" in error


def test_an_enqueue_that_loses_the_database_while_it_waits_names_its_job(far_shell, proxy, client):
    proxy.lose_reply("state::text")
    result = far_shell.run("enqueue work --wait --json")
    note, error = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert "no daemon serves" in note
    [job] = client.jobs()
    assert f"queued show {job.id}" in error


@pytest.mark.parametrize(
    ("arguments", "statement"),
    [("", ".submit("), ("--from jobs.jsonl", "commit\0"), ("--wait --json", "state::text")],
)
def test_ctrl_c_after_an_enqueue_was_sent_says_that_it_may_be_stored(
    far_shell, proxy, client, arguments, statement
):
    (far_shell.folder / "jobs.jsonl").write_text("1\n")
    trap = proxy.delay_reply(statement)
    with far_shell.popen(f"enqueue work {arguments}") as process:
        eventually(trap.sprung.is_set)
        process.send_signal(signal.SIGINT)
        trap.released.set()
        error = process.communicate()[1]
    assert len(client.jobs()) == 1
    assert "stored" in error and "othing was stored" not in error
