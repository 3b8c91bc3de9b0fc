"""Everyday queries do not pay for JIT compilation, which takes far longer than they do."""

import pytest

from queued.store.driver.statement import execute

JIT_ABOVE_COST = 100_000  # PostgreSQL's default


@pytest.mark.parametrize(
    "query", ["order by id desc limit 1000", "where state = 'failed'", "where id in (1, 2, 3)"]
)
def test_the_view_looks_cheap_before_a_new_queue_has_statistics(client, sql, query):
    client.enqueue_many("a", [{}] * 5)
    [[[plan]]] = sql(f"explain (format json) select * from queued.jobs {query}")
    assert plan["Plan"]["Total Cost"] < JIT_ABOVE_COST


def test_our_own_connections_never_compile(client):
    assert client.session.perform(execute("select current_setting('jit')")) == [("off",)]
