"""Which daemons an enqueue wakes."""

import psycopg
import pytest


@pytest.mark.parametrize("options", [{"unique_key": "k"}, {"debounce_key": "k", "delay": "1h"}])
@pytest.mark.parametrize(("queue", "woken"), [(None, "work"), ("other", "")])
def test_a_merged_enqueue_wakes_the_same_daemons_as_a_new_job(client, dsn, options, queue, woken):
    with psycopg.connect(dsn, autocommit=True) as listener:
        listener.execute("select setval('queued.notify_until', 1::bigint << 50)")
        listener.execute('''listen """queued"".wake"''')
        ids = {client.enqueue("work", queue=queue, **options) for _ in range(2)}
        notices = listener.notifies(timeout=10, stop_after=2)
        assert [notice.payload for notice in notices] == [woken, woken]
        assert len(ids) == 1
