"""A claim reads about as many jobs as it can take."""

from queued.store.queue import claims
from tests.support.stages import add_daemon


def test_claims_read_few_jobs_while_each_needs_a_free_slot(client, sql):
    add_daemon(sql)
    client.enqueue_many("a", [{}] * 300)
    scan = claims.ScanState()

    def read_and_taken(may_prefetch):
        quota = claims.HandlerQuota("a", may_prefetch, 3, at_most_once=not may_prefetch)
        request = claims.ClaimRequest("default", 4, 100, [quota], scan)
        read = request.jobs_to_read
        [result], _ = client.session.perform(claims.claim(1, 0, [request]))
        return read, len(result.jobs)

    assert [read_and_taken(False) for _ in range(3)] == [(100, 4), (6, 4), (6, 4)]
    assert [read_and_taken(True) for _ in range(2)] == [(6, 6), (100, 100)]
