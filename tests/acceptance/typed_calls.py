"""Only type checkers read this. Each line that ends in `# wrong` must be refused, and no other."""

from collections.abc import Coroutine
from decimal import Decimal
from typing import Any, assert_type
from uuid import UUID

import queued


@queued.task
def invoice(order: UUID, total: Decimal, copy_to: str | None = None) -> Decimal:
    return total


@queued.task(retry_on=[OSError], max_attempts=5, name="notify")
async def notify(to: str, *, urgent: bool = False) -> list[int]:
    return []


async def count(text: str) -> int:
    return len(text)


async def right(order: UUID, client: queued.Client, job: queued.JobContext) -> None:
    assert_type(invoice(order, Decimal(1)), Decimal)
    assert_type(invoice.enqueue(order, total=Decimal(1)).result(timeout=1), Decimal)
    assert_type(invoice.using(delay="1m", client=client).enqueue(order, Decimal(1)).id, int)
    await assert_type(notify("a"), Coroutine[Any, Any, list[int]])
    assert_type(await (await notify.using(priority=1).aenqueue("a")).aresult(), list[int])
    assert_type(notify.enqueue("a", urgent=True).get(), queued.Job)
    assert_type(
        client.enqueue_all([notify.prepare("a"), queued.NewJob("b", priority=1)]), list[int]
    )
    assert_type(queued.current_job(), queued.JobContext | None)
    assert_type(job.enqueue("a", {}, delay="1m", after=[1]), int)
    bill, note = invoice.prepare(order, Decimal(1)), notify.using(priority=1).prepare("a")
    assert_type(job.call("a", bill), Decimal)
    assert_type(job.call("a", note), list[int])
    assert_type(await job.acall("a", note), list[int])
    assert_type(job.gather("a", [bill, bill]), list[Decimal])
    assert_type(job.gather("a", (notify.prepare(to) for to in "ab")), list[list[int]])
    assert_type(job.gather("a", [bill], return_exceptions=True), list[Decimal | queued.JobFailed])
    assert_type(await job.agather("a", [bill]), list[Decimal])
    assert_type(await job.agather("a", [bill], True), list[Decimal | queued.JobFailed])
    assert_type(job.call("a", queued.NewJob("b")), Any)
    assert_type(job.step("a", client.enqueue, "b", priority=1), int)
    assert_type(await job.astep("a", count, "b"), int)


async def wrong(order: UUID, client: queued.Client, job: queued.JobContext) -> None:
    invoice.enqueue(order)  # wrong
    invoice.enqueue(order, 1.5)  # wrong
    invoice.enqueue(order, Decimal(1), copy="a")  # wrong
    invoice.using(dealy="1m")  # wrong
    invoice.using(priority="high")  # wrong
    invoice.using(priority=1).prepare("order", Decimal(1))  # wrong
    await notify.aenqueue("a", True)  # wrong
    notify.enqueue("a").result().upper()  # wrong
    queued.task(max_atempts=1)  # wrong
    queued.task(recover="never")  # wrong
    queued.NewJob("a", connection=None)  # wrong
    client.enqueue_all(["a"])  # wrong
    job.enqueue("a", dealy="1m")  # wrong
    job.enqueue("a", connection=client)  # wrong
    job.enqueue_many("a", [], priority="high")  # wrong
    bill = invoice.prepare(order, Decimal(1))
    job.call("a", invoice)  # wrong
    job.call("a", [bill])  # wrong
    job.call("a", bill).upper()  # wrong
    (await job.acall("a", bill)).upper()  # wrong
    job.gather("a", bill)  # wrong
    job.gather("a", [bill], return_exceptions=True)[0].sqrt()  # wrong
    (await job.agather("a", [bill]))[0].upper()  # wrong
    await job.agather("a", ["b"])  # wrong
    job.wait_signal("a", timeout=5)  # wrong
