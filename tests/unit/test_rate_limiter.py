import pytest

from queued.system.rate_limiter import RateLimiter


@pytest.mark.parametrize(
    ("quiet_after_flood", "requests"),
    [
        # Each request is (time, wanted, granted), with a limit of 10 a second.
        (False, [(0, 4, 4), (0.5, 9, 6), (0.9, 1, 0), (1, 99, 10), (2, 3, 3)]),
        (False, [(0, 1, 1), (50, 99, 10), (50.9, 1, 0)]),
        (True, [(0, 10, 10), (1, 10, 10)]),
        (True, [(0, 11, 10), (1, 11, 0), (2, 5, 0), (3, 5, 5)]),
        (True, [(0, 11, 10), (2, 5, 5)]),
    ],
    ids=["limit", "no savings", "at the limit", "lasting flood", "pause after a flood"],
)
def test_grants(quiet_after_flood, requests):
    limiter = RateLimiter(10, quiet_after_flood)
    assert [(now, wanted, limiter.take(wanted, now)) for now, wanted, _ in requests] == requests
