"""WaitTimeout says what the job waits for, to those who may know."""

import uuid

import pytest
from psycopg.conninfo import make_conninfo

import queued


@queued.task
def misnamed() -> None:
    pass


def timeout_of(wait, *arguments):
    with pytest.raises(queued.WaitTimeout) as raised:
        wait(*arguments, timeout=0)
    return str(raised.value)


def test_a_timeout_says_what_show_says(app, client, dsn, sql):
    app.run("echo")
    handle = misnamed.using(client=client, owner="ana", group_key="g").enqueue()
    cause = f'a daemon: none that is running serves "{misnamed.name}"'
    assert cause in app.cli("show", handle.id).stdout
    assert timeout_of(handle.result).endswith(f"after 0 s. Job {handle.id} waits for {cause}.")
    assert cause in timeout_of(client.group("g").wait)
    assert cause in app.cli("enqueue", misnamed.name, "--wait", "--timeout", "1ms").stderr

    role = f"producer_{uuid.uuid4().hex}"
    sql(f"create role {role} login")
    sql("select queued.grant_to(%s)", role)
    with queued.Client(make_conninfo(dsn, user=role)) as granted:
        for limited in (granted, client.as_owner("ana")):
            for text in (timeout_of(limited.wait, handle.id), timeout_of(limited.group("g").wait)):
                assert misnamed.name in text and f"`queued show {handle.id}`" in text
                assert "serves" not in text
