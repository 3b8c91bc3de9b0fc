"""Frequent statements are prepared once, and behave as any other statement does."""

import pytest

from queued.errors import CommitUnknown, InvalidValue
from queued.store.driver.statement import Statement

PREPARED = Statement("select count(*) from pg_prepared_statements")


@pytest.fixture
def connection(client):
    with client.session.connection() as connection:
        yield connection


def test_a_connection_keeps_a_limited_number_of_statements(connection):
    for count in (3, 150):
        for n in [*range(count)] * 2:
            statement = Statement(f"select {n}, %(a)s::text", {"a": f"é{n}"}, frequent=True)
            assert connection.run(statement) == [(n, f"é{n}")]
        assert connection.run(PREPARED) == [(min(count, 100),)]


def test_an_error_after_some_rows_is_raised_and_leaves_the_connection_usable(connection):
    def divide(last):
        sql = "select n, 1 / (50 - n) from generate_series(1, %(last)s::integer) n"
        return connection.run(Statement(sql, {"last": last}, frequent=True))

    with pytest.raises(InvalidValue, match="division by zero"):
        divide(60)
    assert [n for n, _ in divide(49)] == list(range(1, 50))


def test_the_reason_for_a_lost_connection_is_kept(connection):
    sql = "select pg_terminate_backend(pg_backend_pid()), pg_sleep(30)"
    with pytest.raises(CommitUnknown, match="administrator command"):
        connection.run(Statement(sql, frequent=True, repeatable=False))
