"""A short chaos run, and proof that its checker can fail."""

import shutil
from pathlib import Path

import psycopg
import pytest

import queued
from tests.chaos import faults
from tests.chaos.producers import NEIGHBOURS, THREAD_SECONDS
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
    assert report.flows["completed"] and report.flows["cancelled"]
    assert report.programs["completed"]


def time_out_in_threads(cluster, _):
    """Takes the place of a fault. One transaction makes it likely that one daemon gets them all."""
    threads = [("in_thread", {"act": "outlast", "seconds": s}, {}) for s in THREAD_SECONDS]
    with psycopg.connect(cluster.server.dsn) as connection:
        ids = [
            cluster.client.enqueue(name, payload, connection=connection, **options)
            for name, payload, options in NEIGHBOURS * 3 + threads
        ]
    for job_id in ids:
        cluster.client.wait(job_id, 60)


def test_a_timeout_in_a_thread_neither_overlaps_its_retry_nor_stops_a_neighbour(tmp_path):
    report = run(tmp_path, seed=1, jobs=0, faults=2, deck=[time_out_in_threads])
    assert report.broken[:5] == []
    assert report.neighbours_of_threads > 0


def copy_without(folder, file, *edits):
    """A copy of the product in which each of these texts is replaced. A later call adds to it."""
    if not folder.exists():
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
        "store/sql/20_attempts.sql",
        ("* from queued.claimed where token = any(tokens)", "* from queued.claimed"),
        ("select id, token, started_at", "select id, held.token, started_at"),
        ("using (id, token)", "using (id)"),
    )
    # A daemon that has noticed the end of its lease stores a completion this way.
    copy_without(
        product,
        "store/sql/20_attempts.sql",
        (
            "select r from json_populate_recordset",
            "select json_populate_record(r, json_build_object('claim', coalesce((select token"
            " from queued.claimed where r.id = any(ids) and r.state = 'completed'), r.claim)))"
            " from json_populate_recordset",
        ),
    )
    deck = [faults.freeze_while_finishing]
    report = run(tmp_path, seed=1, jobs=0, faults=2, deck=deck, product=product)
    assert any(promise == 3 and "had lost it" in text for promise, text in report.broken)


@pytest.mark.slow
def test_the_checker_catches_a_product_that_ignores_tenants_limits_and_pauses(tmp_path):
    product = copy_without(
        tmp_path / "product",
        "store/sql/24_tenants.sql",
        ("queued.within_tenant_limits(part.heads, lines)", "part.heads"),
        ("queued.paused('tenant') p", "queued.paused('tenant') p where false"),
    )
    report = run(tmp_path, seed=1, jobs=15_000, faults=1, deck=[no_fault], product=product)
    for words in ("over its rate", "over a limit on running jobs", "its tenant's pause"):
        assert any(words in text for _, text in report.broken), words


def no_fault(_cluster, _chance):
    pass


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
