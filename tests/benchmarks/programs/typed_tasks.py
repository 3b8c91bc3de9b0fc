"""Tasks, for comparison with the plain handlers of the same payloads."""

from decimal import Decimal
from uuid import UUID

import tally

import queued


@queued.task(name="invoice")
def invoice(order: UUID, total: Decimal, copy_to: str | None = None) -> None:
    tally.tick()
