"""Handlers with steps. Each call of a step's function leaves a line in the file `calls`."""

from __future__ import annotations

import asyncio
import json
import os
import sys
import time
from decimal import Decimal

import queued


def note(name):
    with open("calls", "a") as calls:
        print(name, file=calls)
    return name


def charge() -> Decimal:
    note("charge")
    return Decimal("9.50")


@queued.task(name="receipt")
def receipt(order: int) -> None:
    pass


def notify(job):
    note("notify")
    with queued.Client() as client:
        ids = [
            job.enqueue("mail", {"order": job.id}),
            job.enqueue("mail", {"order": job.id}),
            receipt.enqueue(job.id).id,
            client.enqueue("mail"),
            *client.enqueue_all([queued.NewJob("mail")]),
        ]
    if job.attempt == 1:
        os._exit(3)
    return ids


def order(payload, job):
    assert job.step("charge", charge) == Decimal("9.50")
    ids = job.step("notify", notify, job)
    job.sleep("pause", "50ms")
    if not os.path.exists("in-stock"):
        raise queued.Fail("Out of stock", retry=False)
    return ids


def remind(payload, job):
    """The repeat of its step enqueues one job again, and others for the first time."""
    import psycopg

    def enqueue_reminders():
        user = f"user{job.attempt}"
        with queued.Client() as client, psycopg.connect(payload) as transaction:
            for each in (user, "all"):
                job.enqueue("keyed", each, serial_key=each)
                client.as_owner(each).enqueue("owned", each)
                client.enqueue("transacted", each, connection=transaction)
            job.enqueue_many("batch", [user] * job.attempt)
        if job.attempt == 1:
            os._exit(3)

    job.step("remind", enqueue_reminders)


async def sleeper(payload, job):
    async def part(name):
        return (note(name),)

    parts = await asyncio.gather(*(job.astep(name, part, name) for name in "ab"))
    job.sleep("cooling-off", "3d")
    return [parts, await job.astep("c", note, "c")]


def gated(payload, job):
    def wait_for_gate():
        note("gated")
        while not os.path.exists("gate"):
            time.sleep(0.01)

    job.step("gated", wait_for_gate)


def command():
    with open(os.environ["QUEUED_STEPS_FILE"]) as file:
        stored = json.load(file)
    if "upload" not in stored:
        os.write(3, json.dumps({"step": "upload", "data": note("upload")}).encode() + b"\n")
        sys.exit(75)
    os.write(3, json.dumps({"success": True, "data": stored}).encode())


if __name__ == "__main__":
    command()
