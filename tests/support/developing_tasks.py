"""Tasks for `queued call` and for drains."""

from decimal import Decimal
from uuid import UUID

import queued


def charge(total):
    raise ConnectionError("There is no bank.")


@queued.task(name="invoice", retry_on=[ConnectionError], max_attempts=2, backoff="1h")
def invoice(order: UUID, total: Decimal, name: str = "Ana") -> Decimal:
    charge(total)
    return total * 2


@queued.task(name="remind")
async def remind(order: UUID) -> str:
    await invoice.using(delay="1d").aenqueue(order, Decimal("1.50"))
    return queued.current_job().name
