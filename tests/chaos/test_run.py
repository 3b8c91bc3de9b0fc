"""A short chaos run, and proof that its checker can fail."""

import shutil
from pathlib import Path

import pytest

import queued
from tests.chaos import faults
from tests.chaos.run import run


def test_the_promises_hold_through_kills_lost_replies_and_a_crash_of_the_database(tmp_path):
    deck = [
        faults.kill_worker,
        faults.kill_daemon,
        faults.reload,
        faults.lose_claim_reply,
        faults.lose_enqueue_reply,
        faults.freeze_while_finishing,
        faults.kill_database,
    ]
    report = run(tmp_path, seed=1, jobs=10_000, faults=len(deck), deck=deck)
    assert report.broken[:5] == []
    assert report.states["completed"] > 9000


def copy_without(folder, file, *edits):
    """A copy of the product in which each of these texts is replaced."""
    shutil.copytree(Path(queued.__file__).parent, folder / "queued")
    path = folder / "queued" / file
    text = path.read_text()
    for old, new in edits:
        assert old in text, f"{file} has changed, and this test must follow it"
        text = text.replace(old, new)
    path.write_text(text)
    return folder


@pytest.mark.slow
def test_the_checker_catches_a_product_without_the_ownership_check(tmp_path):
    product = copy_without(
        tmp_path / "product",
        "store/sql/transitions/archive.sql",
        (
            "claim is not distinct from claims[width_bucket(id, (select ids[:]))]",
            "(claims is null or claim > 0)",
        ),
    )
    deck = [faults.freeze_while_finishing]
    report = run(tmp_path, seed=1, jobs=0, faults=2, deck=deck, product=product)
    assert any(promise == 3 and "had lost it" in text for promise, text in report.broken)


@pytest.mark.slow
def test_the_checker_catches_a_product_without_the_warden(tmp_path):
    product = copy_without(
        tmp_path / "product",
        "system/warden.py",
        ("processes.kill_marked", "(lambda *_, **__: None)"),
    )
    deck = [faults.freeze_while_running]
    report = run(tmp_path, seed=1, jobs=0, faults=1, deck=deck, product=product)
    assert any(promise == 3 and "while it was running" in text for promise, text in report.broken)
