"""The checker reports each broken promise of debouncing and expiry."""

import pytest

from tests.chaos.checker import Note, Row, check
from tests.chaos.producers import Ledger

RUN = "1-2-3"
NOTES = {1: [Note("start", 1, RUN, 10), Note("end", 1, RUN, 11)]}
COMPLETED = Row(1, "blocking", "completed", 5, None, 1, 3, RUN, 9, 12, None, None, None, None)
DEBOUNCED = COMPLETED._replace(debounce_key="k")
CANCELLED = COMPLETED._replace(state="cancelled")


@pytest.mark.parametrize(
    ("job", "ledger", "problem"),
    [
        (DEBOUNCED, Ledger(debounced=[("k", 4, 8), ("k", 5, 9)]), None),
        (DEBOUNCED, Ledger(debounced=[("k", 6, 9)]), "No run"),
        (DEBOUNCED, Ledger(debounced=[("k", 5, 10.5)]), "No run"),
        (DEBOUNCED, Ledger(refused={5}), "rolled back"),
        (CANCELLED._replace(debounce_key="k"), Ledger(), "newest payload"),
        (COMPLETED._replace(expires_at=10.5), Ledger(), None),
        (COMPLETED._replace(expires_at=9.5), Ledger(), "after it had expired"),
        (CANCELLED._replace(expires_at=11.5), Ledger(), None),
        (CANCELLED._replace(expires_at=13), Ledger(), "cancelled unasked"),
    ],
)
def test_the_checker_judges_debounce_and_expiry(job, ledger, problem):
    found = [text for _, text in check(ledger, [job], NOTES, [])]
    assert [problem in text for text in found] == [True] if problem else found == []
