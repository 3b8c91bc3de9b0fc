"""Tasks, and plain handlers that use what came with them."""

import asyncio
import os
import threading
from decimal import Decimal
from uuid import UUID

import queued


@queued.task(max_attempts=5, timeout="1m", env={"A": "decorator", "B": "decorator"})
def invoice(order: UUID, total: Decimal = Decimal(1)) -> tuple[UUID, Decimal]:
    return order, total * 2


@queued.task(name="settings", max_attempts=5, env={"A": "decorator", "B": "decorator"})
def show_settings() -> list[object]:
    return [queued.current_job().max_attempts, *map(os.environ.get, "ABC")]


@queued.task
def parent(order: UUID) -> list[int]:
    ids = [invoice.enqueue(order).id]
    thread = threading.Thread(target=lambda: ids.append(invoice.enqueue(order).id))
    thread.start()
    thread.join()
    return ids


@queued.task
async def async_parent(order: UUID) -> list[int]:
    return [(await invoice.using(delay="1h").aenqueue(order)).id]


def plain_wait(payload, job):
    assert queued.current_job() is job
    raise queued.Wait("Not yet", delay="1h")


async def plain_fail_in_a_group(payload):
    async def fail():
        raise queued.Fail(f"Job {queued.current_job().id} is no good", retry=False)

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())


def meant_as_a_task(order: UUID):
    return order.hex
