"""The checker reports each broken promise of debouncing, expiry, workflows and on_failure."""

import pytest

from tests.chaos.checker import Note, Row, check
from tests.chaos.producers import Ledger

RUN = "1-2-3"
NOTES = {1: [Note("start", 1, RUN, 10), Note("end", 1, RUN, 11)]}
COMPLETED = Row(1, "blocking", "completed", 5, None, 1, 3, RUN, 9, 12, *[None] * 6)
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


@pytest.mark.parametrize(
    ("events", "children", "problem"),
    [
        (["step:0", "step:0", "stored:0", "stored:0"], 1, None),
        (["step:0", "stored:0", "step:0"], 1, "ran again"),
        (["step:0", "step:0", "stored:0"], 2, "2 times"),
        (["step:0", "stored:0"], 0, "enqueued is not"),
        (["step:0", "sent:0", "stored:0"], 1, "new payload"),
    ],
)
def test_the_checker_judges_steps(events, children, problem):
    notes = {1: [Note(event, 1, RUN, at) for at, event in enumerate(events)]}
    rows = [COMPLETED._replace(id=2 + k, n=None, act="child:5:0") for k in range(children)]
    broken = check(Ledger(), [COMPLETED, *rows], notes, [])
    found = [text for promise, text in broken if promise == "steps"]
    assert [problem in text for text in found] == [True] if problem else found == []


@pytest.mark.parametrize(
    ("state", "alerts", "is_wrong"),
    [("failed", 0, True), ("failed", 1, False), ("failed", 2, True), ("completed", 1, True)],
)
def test_the_checker_wants_one_on_failure_job_for_each_failure(state, alerts, is_wrong):
    rows = [COMPLETED._replace(id=2 + n, name="alert", reports=1) for n in range(alerts)]
    broken = dict(check(Ledger(), [COMPLETED._replace(state=state), *rows], NOTES, []))
    assert ("on_failure" in broken) == is_wrong


@pytest.mark.parametrize(
    ("run_if", "parent", "retry_ends_at", "is_wrong"),
    [
        ("all_completed", COMPLETED._replace(state="failed"), 9, False),
        ("all_completed", COMPLETED._replace(state="failed"), 11, True),
        ("all_finished", COMPLETED._replace(state="failed"), 11, False),
        ("all_finished", CANCELLED._replace(debounce_key="k"), 11, True),
        ("any_failed", CANCELLED._replace(debounce_key="k"), 9, True),
    ],
)
def test_the_checker_follows_parents_to_their_latest_jobs(run_if, parent, retry_ends_at, is_wrong):
    rows = [
        COMPLETED._replace(after=[2], run_if=run_if),
        parent._replace(id=2, finished_at=8, followed_by=3),
        COMPLETED._replace(id=3, finished_at=retry_ends_at),
    ]
    assert any("met its run_if" in text for _, text in check(Ledger(), rows, NOTES, [])) == is_wrong


@pytest.mark.parametrize(
    ("events", "children", "signals", "problem"),
    [
        ([f"gathered={RUN}", "signal=one", "signal=one"], 1, [("one", 0)], None),
        (["signal=timeout"], 1, [("one", 6)], None),
        ([], 2, [], "enqueued 2 times"),
        (["gathered=failed"], 1, [], "never had"),
        ([f"gathered={RUN}"], 0, [], "never had"),
        (["signal=timeout", "signal=one"], 1, [], "later attempt"),
        (["signal=two"], 1, [("one", 0)], "than the first"),
        (["signal=timeout"], 1, [("one", 4)], "in time"),
        ([], 1, [("one", 0), ("two", 1)], "two signals"),
    ],
)
def test_the_checker_judges_children_and_signals(events, children, signals, problem):
    rows = [COMPLETED._replace(path="5", timeout=5)]
    rows += [COMPLETED._replace(id=2 + n, path="5.0", parent_id=1) for n in range(children)]
    notes = {1: [Note(event, 1, RUN, at) for at, event in enumerate(events)]}
    ledger = Ledger(first_signals=[("5", *signal) for signal in signals])
    found = [text for promise, text in check(ledger, rows, notes, []) if promise == "workflows"]
    assert problem in found[0] if problem else found == []
